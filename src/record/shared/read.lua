-- Returns the stream's entries after an id, until they come to max_bytes.
-- KEYS: the stream.
local after, max_bytes = ARGV[1], tonumber(ARGV[2])
local entries, bytes = {}, 0
while bytes < max_bytes do
  local found = redis.call('XREAD', 'COUNT', 4, 'STREAMS', KEYS[1], after)
  if found then
    for _, entry in ipairs(found[1][2]) do
      entries[#entries + 1] = entry
      after, bytes = entry[1], bytes + #entry[2][2] + 500
    end
  elseif after == '0' or #entries > 0 or #redis.call('XRANGE', KEYS[1], after, after) > 0 then
    break
  else
    -- The stream has been replaced by one whose ids are lower, as when the clock is set back.
    after = '0'
  end
end
return entries
