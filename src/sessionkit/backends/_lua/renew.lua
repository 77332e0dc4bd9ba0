-- `request.claims` is a list of [key, claim]. A claim that was dropped stays lost.
for _, pair in ipairs(request.claims) do
  local row = get(pair[1])
  local place = row and find_claim(row, pair[2])
  if place then
    row.claims[place].deadline = server_now() + request.lease
    call("HSET", prefix .. "session:" .. row.key, "claims", packed_claims(row))
  end
end
