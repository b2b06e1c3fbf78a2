# Puts the page's style and scripts into its markup, and the two halves around its data into
# fp4_runner. They are arrays of bytes, since C promises only 4095 characters in a string.
function(fp4_embed_page folder)
  file(READ ${folder}/page.html page)
  set(parts page.css study.js charts.js devices.js exchange.js page.js)
  foreach(part IN LISTS parts)
    file(READ ${folder}/${part} text)
    string(REPLACE "@${part}@" "${text}" page "${page}")
  endforeach()
  list(TRANSFORM parts PREPEND ${folder}/)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${folder}/page.html ${parts})

  string(REGEX MATCH "^(.*)@data@(.*)$" page "${page}")
  string(HEX "${CMAKE_MATCH_1}" head)
  string(HEX "${CMAKE_MATCH_2}" tail)
  string(REGEX REPLACE "(..)" "0x\\1," head "${head}")
  string(REGEX REPLACE "(..)" "0x\\1," tail "${tail}")
  file(CONFIGURE OUTPUT page_text.c CONTENT [[
const unsigned char fp4_page_head[] = {${head} 0};
const unsigned char fp4_page_tail[] = {${tail} 0};
]])
  target_sources(fp4_runner PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/page_text.c)
endfunction()

fp4_embed_page(${CMAKE_CURRENT_LIST_DIR})
