-- Appends a batch to the stream, unless it is there already, and keeps the stream within its bounds.
-- KEYS: the stream, its sums, the number of this process's last batch.
local process, number, decisions, dropped, offset, body, keep_ms, max_bytes, sums_keep_ms = unpack(ARGV)
if (tonumber(redis.call('GET', KEYS[3])) or 0) >= tonumber(number) then
  return
end
local function size_of(text) return #text + 150 end
local function time_of(id) return tonumber(string.match(id, '%d+')) end

local total, bytes = unpack(redis.call('HMGET', KEYS[2], 'decisions', 'bytes'))
bytes = size_of(body) + (redis.call('EXISTS', KEYS[1]) == 1 and tonumber(bytes) or 0)
local id = redis.call('XADD', KEYS[1], '*', 'body', body, 'process', process, 'number', number,
  'decisions', decisions, 'before', total or 0, 'dropped', dropped, 'offset', offset)
redis.call('SET', KEYS[3], number, 'PX', keep_ms)

-- What is merely old goes a little at a time, since nothing else runs meanwhile.
local deleted = 0
while true do
  local oldest_id, fields = unpack(redis.call('XRANGE', KEYS[1], '-', '+', 'COUNT', 1)[1])
  local is_old = time_of(oldest_id) < time_of(id) - keep_ms and deleted < 100
  if oldest_id == id or not (is_old or bytes > tonumber(max_bytes)) then
    break
  end
  redis.call('XDEL', KEYS[1], oldest_id)
  bytes, deleted = math.max(bytes - size_of(fields[2]), 0), deleted + 1
end

redis.call('HINCRBY', KEYS[2], 'decisions', decisions)
redis.call('HSET', KEYS[2], 'bytes', bytes)
redis.call('PEXPIRE', KEYS[1], keep_ms)
redis.call('PEXPIRE', KEYS[2], sums_keep_ms)
