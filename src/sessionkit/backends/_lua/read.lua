local key = request.key
local row = get(key)
if not row or is_expired(row) then return false end
local last = math.min(request.turns, row.turn_count)
return {
  row.uid, row.created_at, row.last_active, row.turn_count, row.next_turn,
  last > 0 and call("LRANGE", prefix .. "turns:" .. key, -last, -1) or {},
  request.changes and call("LRANGE", prefix .. "changes:" .. key, 0, -1) or {},
  request.state and call("HGETALL", prefix .. "tallies:" .. key) or {},
  request.state and call("HGET", prefix .. "session:" .. key, "state"),
}
