# Watching the server. /health would not do: it reports success while a rank is stuck.

watch_until_the_end() {
    local interval_s=60 checked_at=$SECONDS alive_at=$SECONDS counters='' answers=0
    if ((STUCK_TIMEOUT_S > 0 && STUCK_TIMEOUT_S / 10 < interval_s)); then interval_s=$((STUCK_TIMEOUT_S / 10)); fi
#% if uses.idle
    if ((IDLE_TIMEOUT_S > 0 && IDLE_TIMEOUT_S / 10 < interval_s)); then interval_s=$((IDLE_TIMEOUT_S / 10)); fi
    local active_at=$SECONDS
#% endif
    read_counters || true
    if declare -F client >/dev/null; then
        client &
        client_pid=$!
    fi
    while true; do
        fail_if_a_rank_ended
        stop_if_client_ended
#% if uses.lease
        stop_if_lease_ended
#% endif
        sleep 1
        if ((SECONDS - checked_at > interval_s)); then
            checked_at=$SECONDS
            look_for_work
            stop_if_stuck
#% if uses.idle
            stop_if_idle
#% endif
        fi
    done
}

stop_if_client_ended() {
    if [[ -z ${client_pid:-} ]] || kill -0 "$client_pid" 2>/dev/null; then return 0; fi
    wait "$client_pid" || fail "the job's client ended with status $?. Its own lines, above, say why." client
    end_well "the work is done." client-done
}

read_counters() {  # sets counters, which change whenever vLLM takes a step; they are empty with --disable-log-stats
    local metrics
    metrics=$(ask /metrics 20) || return
    counters=$(grep -E '^vllm:((prompt|generation)_tokens_total|kv_cache_usage_perc)' <<<"$metrics" | sort || true)
}

look_for_work() {  # notes the time if the server has done something
    local before=$counters answers_before=$answers
    if read_counters; then
        # Without counters, a busy server looks like an idle one, so it must count as busy.
        [[ $counters != "$before" || -z $counters ]] || return 0
    else  # a server that is too busy for /metrics still logs its answers
        answers=$(LC_ALL=C grep -acE '"POST /.*" 200|generation throughput: [1-9]' "$private/ranks.log" || true)
        ((answers > answers_before)) || return 0
    fi
#% if uses.idle
    active_at=$SECONDS
#% endif
    alive_at=$SECONDS
}

send_test_request() {  # asks a quiet server for one token, which does not count as work
    local status key=${VLLM_API_KEY:-none}
#% if uses.file_flags
    if [[ -n $(flag_value --api-key) ]]; then key=$(flag_value --api-key); fi
#% endif
#% if uses.idle
    local tokens_before
    tokens_before=$(generated_tokens)
#% endif
    status=$(curl -s --max-time $((interval_s + 5)) --noproxy '*' --unix-socket "$SOCKET" -o /dev/null \
        -w '%{http_code}' http://localhost/v1/completions -H 'Content-Type: application/json' \
        -H @- -d '{"prompt": "Hello", "max_tokens": 1}' <<<"Authorization: Bearer $key" || true)
    [[ $status == [24]* ]] || return 0  # a refusal is a sign of life too, since some models generate no text
    alive_at=$SECONDS
#% if uses.idle
    sleep 1
    read_counters || true
    if (($(generated_tokens) > tokens_before + 1)); then active_at=$SECONDS; fi
#% endif
}

stop_if_stuck() {
    ((STUCK_TIMEOUT_S > 0)) || return 0
    if ((SECONDS - alive_at >= STUCK_TIMEOUT_S / 3)); then send_test_request; fi
    ((SECONDS - alive_at >= STUCK_TIMEOUT_S)) || return 0
    local reason="its API is down too, so look at the first node"
    if ask /health; then reason="its API still answers, so a rank, a GPU or the network between them has stopped"; fi
    fail "the server has been stuck for $STUCK_TIMEOUT_S s, and a test request got no token; $reason." stuck
}
