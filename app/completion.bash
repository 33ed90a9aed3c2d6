# shellcheck shell=bash
# Bash completion for codistill. It reads --help, so it knows the commands and options of the one that is installed.

_codistill() {
  local command=("${COMP_WORDS[0]/#\~\//$HOME/}") current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]}
  local position=1 help commands words
  # Bash splits --name=value into three words.
  [[ $current != = ]] || current=
  [[ $previous != = ]] || previous=${COMP_WORDS[COMP_CWORD - 2]}

  while :; do
    help=$("${command[@]}" --help 2>/dev/null) || return 0
    commands=$(sed -nE '/^(Subcommands|SUBCOMMANDS):/,$ s/^  ([a-z][a-z-]*)( .*)?$/\1/p' <<<"$help")
    [[ -n $commands && $position -lt $COMP_CWORD ]] || break
    command+=("${COMP_WORDS[position++]}")
  done

  if [[ $current == -* ]]; then
    words=$(sed -nE 's/^ {2,20}(-h, *)?(--[a-z][a-z0-9-]*).*/\2/p' <<<"$help")
  elif [[ $previous =~ ^--[a-z0-9-]+$ ]]; then
    # Choices look like auto|never|FILE. Where none fits, Bash offers files.
    words=$(sed -nE "s/^ {2,20}$previous ([^ =]*\|[^ =]*).*/\1/p" <<<"$help" | tr '|' '\n' | grep '^[a-z]')
  else
    words=$commands
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}

complete -o default -F _codistill codistill
