-- Sessions stored, those of them that have expired, and the namespace's removals.
local totals = call("HMGET", meta, "expired", "evicted", "deleted")
return {
  call("ZCARD", recency_index(request.owner)), #expired(request.owner, math.huge),
  tonumber(totals[1] or 0), tonumber(totals[2] or 0), tonumber(totals[3] or 0),
}
