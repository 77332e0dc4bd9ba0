local READER = "r"
local key, text = request.key, request.claim

begin_writing()
local row = find_for_writing(key)
local is_new = not row
if is_new and request.create then
  row = insert(key)
elseif is_new or request.uid and request.uid ~= row.uid then
  return { removed, ending(key) }
end

-- A lapsed claim is dropped here, which is what keeps its holder from committing later.
local living = {}
for _, claim in ipairs(row.claims) do
  if claim.deadline > server_now() then living[#living + 1] = claim end
end
row.claims = living
local place = find_claim(row, text) or #living + 1
living[place] = { text = text, deadline = server_now() + request.lease }

local name = string.match(text, "^[^/]*")
for index = 1, name == READER and 0 or place - 1 do
  if string.match(living[index].text, "^[^/]*") == name then
    if not request.queue then table.remove(living, place) end
    call("HSET", prefix .. "session:" .. key, "claims", packed_claims(row))
    return { removed, false }
  end
end

local state = request.load and call("HGET", prefix .. "session:" .. key, "state")
local tallies = request.load and call("HGETALL", prefix .. "tallies:" .. key) or {}
settle(row)
local facts = string.format("%s %s %.0f %d %d", row.uid, origin, row.created_at, is_new and 1 or 0, row.clears)
return { removed, facts, state, tallies }
