"""`cmake --install` gives a whole tree that can be moved, and CPack packs the same one."""

import os
import re
import shlex
import shutil
import subprocess
import tarfile

import pytest
from conftest import BUILD, ROOT

pytestmark = pytest.mark.skipif(
    not shutil.which("cmake") or not (BUILD / "cmake_install.cmake").exists(),
    reason="no CMake, or no build folder of its making",
)


def output(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def files_below(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    first = tmp_path_factory.mktemp("install") / "first"
    output("cmake", "--install", BUILD, "--prefix", first)
    return first.rename(first.with_name("moved here"))


def commands(program):
    return re.findall(r"^  ([a-z]+) ", output(program, "--help"), re.M)


def flags(program, command):
    return re.findall(r"^ +(?:-., )?(--[a-z-]+)", output(program, command, "--help"), re.M)


def test_it_has_every_back_end_example_and_batch_script(tree):
    wanted = {f"lib/fp4run/{path.name}" for path in BUILD.glob("libfp4run-*.so")}
    for pattern in "configs/*.cfg", "slurm/*":
        wanted |= {f"share/fp4run/{path.relative_to(ROOT)}" for path in ROOT.glob(pattern)}
    assert "lib/fp4run/libfp4run-cpu.so" in wanted and wanted <= files_below(tree)
    for path in [tree / "bin/fp4run", *(tree / "lib/fp4run").iterdir()]:
        search = re.findall(r"R(?:UN)?PATH.*\[(.*)\]", output("readelf", "--dynamic", path))
        assert not {str(BUILD), str(tree.with_name("first"))} & set(":".join(search).split(":"))


def test_the_moved_tree_runs_the_demo_and_through_a_link(tree, cpu):
    env = {**cpu.env, "ASAN_OPTIONS": "detect_leaks=0"}
    assert "4 done, 0 failed" in output(tree / "share/fp4run/scripts/demo", cwd=cpu.path, env=env)
    cpu.program = cpu.path / "link"
    cpu.program.symlink_to(tree / "bin/fp4run")
    assert "4 done, 0 failed" in cpu.call("run", "fp4run-demo/demo.cfg", "--fresh").stdout


def test_the_library_exports_its_header_and_needs_neither_mpi_nor_hdf5(tree):
    library = tree / "lib/libfp4run.so"
    declared = re.findall(r"^FP4_API .*?(\w+)\(", (tree / "include/fp4run.h").read_text(), re.M)
    exported = output("nm", "--dynamic", "--defined-only", "--format=just-symbols", library)
    assert "fp4_layer_run" in declared and sorted(exported.split()) == sorted(declared)
    dynamic = output("readelf", "--dynamic", library)
    assert "soname: [libfp4run.so.0]" in dynamic and not re.search("NEEDED.*(mpi|hdf5)", dynamic)


@pytest.mark.parametrize("language", ["c", "c++"])
def test_the_header_stands_alone(tree, language):
    strict = ["-Wall", "-Wextra", "-Wpedantic", "-Werror", "-fsyntax-only"]
    output("cc", *strict, "-x", language, tree / "include/fp4run.h")


@pytest.mark.skipif("sanitized" in BUILD.name, reason="its callers need the sanitizers too")
@pytest.mark.parametrize("way", ["pkg-config", "cmake"])
def test_the_example_builds_against_the_moved_tree(tree, tmp_path, way):
    example = tree / "share/fp4run/example"
    env = {**os.environ, "PKG_CONFIG_PATH": f"{tree}/lib/pkgconfig"}
    if way == "cmake":
        output("cmake", "-S", example, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={tree}")
        output("cmake", "--build", tmp_path)
    else:
        found = shlex.split(output("pkg-config", "--cflags", "--libs", "fp4run", env=env))
        output("cc", "-std=c11", example / "linear.c", *found, "-o", tmp_path / "linear")
        env["LD_LIBRARY_PATH"] = f"{tree}/lib"
    assert output(tmp_path / "linear", env=env) == "37.000 12.000\n"


@pytest.mark.skipif(not shutil.which("groff"), reason="no groff")
def test_the_manual_page_has_every_command_and_flag(tree):
    render = ["groff", "-man", "-ww", "-Tascii", "-P-cbou", tree / "share/man/man1/fp4run.1"]
    done = subprocess.run(render, capture_output=True, text=True, check=True)
    assert done.stderr == "" and "@" not in done.stdout and "0 all done" in done.stdout
    sections = {text.split()[0]: text for text in done.stdout.split("\n   fp4run ")[1:]}
    program = tree / "bin/fp4run"
    assert list(sections) == commands(program)
    for command, text in sections.items():
        assert all(flag in text for flag in flags(program, command) if flag != "--help")


def test_completion(tree):
    def complete(*words):
        script = """source "$0"; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
                    _fp4run fp4run "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}" """
        env = {**os.environ, "PATH": f"{tree}/bin:{os.environ['PATH']}"}
        own = tree / "share/bash-completion/completions/fp4run"
        return output("bash", "-c", script, own, "fp4run", *words, env=env).split()

    program = tree / "bin/fp4run"
    assert complete("") == [*commands(program), "--help", "--version"]
    assert complete("rep") == ["report"]
    assert complete("run", "job.cfg", "--") == flags(program, "run")
    assert complete("run", "--backend", "c") == ["cpu", "cuda"]
    assert complete("run", "--backend", "=", "h") == ["hip"]
    assert complete("run", "--fresh", "--ba") == ["--backend"]
    assert complete("run", "-o", "") == complete("run", "jo") == []  # the shell offers files


def test_the_tarball_holds_the_tree(tree, tmp_path):
    output("cpack", "-G", "TGZ", "-B", tmp_path, cwd=BUILD)
    with tarfile.open(*tmp_path.glob("fp4run-*.tar.gz")) as archive:
        assert {own.name.split("/", 1)[1] for own in archive if not own.isdir()} == files_below(
            tree
        )


@pytest.mark.skipif(not shutil.which("dpkg-shlibdeps"), reason="no dpkg-dev")
@pytest.mark.skipif(not shutil.which("file"), reason="no `file`, which CPack calls")
def test_the_deb_holds_the_tree_and_names_its_libraries(tree, tmp_path):
    output("cpack", "-G", "DEB", "-B", tmp_path, cwd=BUILD)
    (package,) = tmp_path.glob("fp4run_*.deb")
    output("dpkg-deb", "--extract", package, tmp_path / "root")
    assert files_below(tmp_path / "root/usr") == files_below(tree)
    needs = output("dpkg-deb", "--field", package, "Depends")
    assert all(name in needs for name in ("libhdf5", "libopenblas", "libconfig", "mpi-default-bin"))
