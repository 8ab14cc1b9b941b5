#!lua flags=allow-oom
-- Replace the base, and the start of the tail, of segments that nobody rewrote since they were read.

local erasing, names, state, counts, active, generations = unpack(KEYS, 1, 6)
local side, purpose, factors_prefix = argument(), argument(), argument()
local fields, headers, tails, bases = section(), section(), section(), section()
local USER_RECORD = 24

-- Compaction could add a forgotten user's counts to later ones before they are erased.
if purpose == 'compact' and redis.call('EXISTS', erasing) == 1 then return #fields end

if purpose ~= 'compact' then redis.call('HINCRBY', state, 'edits', 1) end

local function drop_derived(field)
  local counted = redis.call('HGET', counts, field)
  if counted and int64(counted, 9) > 0 then
    redis.call('HINCRBY', state, 'ratings', digits(-int64(counted, 9)))
    redis.call('HINCRBY', state, 'users', -1)
  end
  redis.call('HDEL', counts, field)
  redis.call('ZREM', active, field)
  for _, generation in ipairs(redis.call('HKEYS', generations)) do
    redis.call('HDEL', factors_prefix .. generation .. ':user', field)
  end
end

local conflicts = 0
for at, field in ipairs(fields) do
  local base_key, tail_key = KEYS[5 + 2 * at], KEYS[6 + 2 * at]
  local tail = redis.call('GET', tail_key) or ''
  local unchanged = #tail == #tails[at] and tail == tails[at] or tail:sub(1, #tails[at]) == tails[at]
  local header = redis.call('GETRANGE', base_key, 0, 15)
  if unchanged and header == headers[at] then
    local rest = tail:sub(#tails[at] + 1)
    if rest == '' then redis.call('DEL', tail_key) else redis.call('SET', tail_key, rest) end
    local emptied = side == 'user' and rest == '' and #bases[at] == USER_RECORD
    if emptied or side == 'user' and purpose == 'correct' then drop_derived(field) end
    if emptied then
      redis.call('DEL', base_key)
      redis.call('HDEL', names, field)
    else
      redis.call('SET', base_key, bases[at])
    end
  elseif header ~= bases[at]:sub(1, 16) then  -- its own header means this call was sent twice
    conflicts = conflicts + 1
  end
end
return conflicts
