# shellcheck shell=bash
# Bash completion for fp4run. Commands, flags and choices come from the program's own help.
_fp4run() {
    local program=${1/#\~/$HOME} word=$2 previous=$3 words help value
    if ((COMP_CWORD == 1)); then
        words="$("$program" --help 2>/dev/null | sed -n 's/^  \([a-z][a-z-]*\) .*/\1/p')"
        words+=" --help --version"
    else
        help=$("$program" "${COMP_WORDS[1]}" --help 2>/dev/null)
        [[ $previous == = ]] && previous=${COMP_WORDS[COMP_CWORD - 2]}
        [[ $previous =~ ^--[a-z-]+$ ]] &&
            value=$(sed -En "s/^ +(-., )?$previous ([^ ]+) .*/\2/p" <<<"$help")
        if [[ ${value:-} == *'|'* ]]; then
            words=${value//|/ }
        elif [[ -z ${value:-} && $word == -* ]]; then
            words=$(sed -En 's/^ +(-., )?(--[a-z-]+) .*/\2/p' <<<"$help")
        fi
    fi
    mapfile -t COMPREPLY < <(compgen -W "${words:-}" -- "$word")
}
complete -o default -F _fp4run fp4run
