-- Reads the clock and the ledgers, and notices lost data. Times are in microseconds.
-- KEYS: the format, the epoch, the ledgers.
local format, known_id, new_id, run_id, knows_of_loss, keep_ms, known_last = unpack(ARGV)
if (tonumber(redis.call('GET', KEYS[1])) or 0) > tonumber(format) then
  return redis.error_reply('NEWER format')
end
local id, run, last, offset, lost_at =
  unpack(redis.call('HMGET', KEYS[2], 'id', 'run', 'last', 'offset', 'lost_at'))
last, offset, lost_at = tonumber(last) or 0, tonumber(offset) or 0, tonumber(lost_at) or 0

local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2] + offset
if now < last then
  offset, now = offset + last - now, last
end

id = id or new_id
local was_emptied = known_id ~= '' and known_id ~= id and lost_at == 0
-- After a restart or a failover, the newest writes may be missing.
local was_restarted = run and run ~= '' and run_id ~= '' and run ~= run_id
local was_set_back = known_id == id and last < tonumber(known_last)
if was_emptied or was_restarted or was_set_back or knows_of_loss == '1' then
  lost_at = now
end

local function whole(number) return string.format('%.0f', number) end
-- A replica that may not run INFO has no run id, and has loaded the marker script instead.
local field, value = 'run', run_id
if run_id == '' then
  field, value = 'marked', 1
end
redis.call('HSET', KEYS[2], 'id', id, field, value, 'last', whole(now), 'offset', whole(offset),
  'lost_at', whole(lost_at))
redis.call('PEXPIRE', KEYS[2], keep_ms)
redis.call('SET', KEYS[1], format, 'PX', keep_ms)

local ledgers = {}
for index = 3, #KEYS do
  ledgers[index - 2] = redis.call('GET', KEYS[index]) or ''
end
return { id, now, lost_at, ledgers }
