# bash-completion reads this file when lockstep is first completed.
source <("${1:-lockstep}" completion)
