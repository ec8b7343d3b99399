stop_if_lease_ended() {  # this compares contents, since the two machines' clocks may differ
    [[ -n $LEASE_FILE ]] || return 0
    local now
    now=$(cat "$LEASE_FILE" 2>/dev/null || true)
    if [[ $now != "${lease:-}" ]]; then
        lease=$now
        renewed_at=$SECONDS
    elif ((SECONDS - ${renewed_at:-0} > LEASE_TIMEOUT_S)); then
        rm -f -- "$LEASE_FILE"
        end_well "the notebook's kernel that submitted this job has ended." owner-ended
    fi
}
