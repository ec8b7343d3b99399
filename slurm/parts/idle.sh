stop_if_idle() {
    if ((IDLE_TIMEOUT_S > 0 && SECONDS - active_at >= IDLE_TIMEOUT_S)); then
        end_well "no request for $IDLE_TIMEOUT_S s, so the GPUs go back." idle
    fi
}

generated_tokens() {
    awk '/^vllm:generation_tokens_total/ { sum += $NF } END { printf "%.0f", sum }' <<<"$counters"
}
