-- Replaces each ledger that is still as it was read, and says which were.
-- KEYS: the epoch, the ledgers. ARGV: the epoch's id, and for each ledger: old, new, milliseconds.
local is_same_epoch = redis.call('HGET', KEYS[1], 'id') == ARGV[1]
local written = {}
for index = 1, #KEYS - 1 do
  local key, old, new, keep_ms = KEYS[index + 1], unpack(ARGV, index * 3 - 1, index * 3 + 1)
  written[index] = 0
  if is_same_epoch and (redis.call('GET', key) or '') == old then
    redis.call('SET', key, new, 'PX', keep_ms)
    written[index] = 1
  end
end
return written
