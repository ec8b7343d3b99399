# The job's state. Programs read the last line that starts with STATE, and people read the sentences.

set_ending() {  # STATE CAUSE SENTENCE: what the log ends with, if the script exits now
    ending_state=$1
    ending_cause=$2
    ending_sentence=$3
}

print_ending() {  # on a new line, since another program may have left its last line unfinished
    printf '\nSTATE {"state": "%s", "cause": "%s"}\n' "$ending_state" "$ending_cause" >&2
    echo "${ending_state^^}: $ending_sentence" >&2
}
