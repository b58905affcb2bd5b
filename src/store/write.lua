-- Writes each group of documents that is still as it was read, and says which were.
-- KEYS: the epoch, the documents. ARGV: the epoch's id, and for each group its size and then, for
-- each of its documents: old, new, milliseconds. An empty new leaves the document as it is.
local is_same_epoch = redis.call('HGET', KEYS[1], 'id') == ARGV[1]
local written = {}
local keys_before, size_at = 1, 2
while size_at <= #ARGV do
  local size = tonumber(ARGV[size_at])
  local function document(index)
    local at = size_at + index * 3
    return KEYS[keys_before + index], ARGV[at - 2], ARGV[at - 1], ARGV[at]
  end

  local is_unchanged = is_same_epoch
  for index = 1, size do
    local key, old = document(index)
    is_unchanged = is_unchanged and (redis.call('GET', key) or '') == old
  end
  for index = 1, size do
    local key, _, new, keep_ms = document(index)
    if is_unchanged and new ~= '' then
      redis.call('SET', key, new, 'PX', keep_ms)
    end
  end
  written[#written + 1] = is_unchanged and 1 or 0
  keys_before, size_at = keys_before + size, size_at + size * 3 + 1
end
return written
