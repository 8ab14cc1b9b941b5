#!lua
-- Apply one shard's slice of a batch: both sides' histories and the source positions, all or nothing.
-- Where the caller built the slice on outdated facts, write nothing and return the facts.

local state, positions, seen, forgotten, erasing, writers, rejects, catalog, backup = unpack(KEYS, 1, 9)
local FIRST_ROW = 11

local writer, token, token_seconds, id_seconds = argument(), argument(), argument(), argument()
local event_count, latest, reject_count, reject_limit = argument(), argument(), argument(), argument()
local sources, starts, ends = section(), section(), section()
local event_ids, subjects, known_markers = section(), argument(), argument()

-- Making a Lua string costs as much as an append, so ids stay packed until one is needed.
local function read_side(name, names_key, first_key)
  local side = {name = name, names_key = names_key, first_key = first_key}
  side.ids, side.names, side.unchecked, side.records = argument(), argument(), argument(), section()
  return side
end

local function id_of(side, at)
  local field, last, size = struct.unpack('<c8I4I4', side.ids, 16 * at - 15)
  return field, side.names:sub(last - size + 1, last)
end

local users = read_side('user', KEYS[10], FIRST_ROW)
local items = read_side('item', KEYS[11], FIRST_ROW + #users.records)
local forget_fields, forgets = section(), section()
local detail_fields, details = section(), section()
local reject_entries = section()

local now = microseconds()
if token ~= '' and redis.call('ZSCORE', seen, token) then return {'applied'} end

local stored = read_all('HMGET', positions, sources)
for at = 1, #sources do
  if (stored[at] or '0') ~= starts[at] then return {'positions', stored} end
end

local repeats = {}
for at, expiry in ipairs(read_all('ZMSCORE', seen, event_ids)) do
  if expiry and tonumber(expiry) > now / 1e6 then repeats[#repeats + 1] = event_ids[at] end
end
if #repeats > 0 then return {'repeats', repeats} end

local markers, marked = {}, {}
if redis.call('EXISTS', forgotten) == 1 then
  local fields = {}
  for at = 1, #subjects / 8 do fields[at] = subjects:sub(8 * at - 7, 8 * at) end
  for at, marker in ipairs(read_all('HMGET', forgotten, fields)) do
    if marker then
      markers[#markers + 1] = fields[at] .. marker:sub(1, 8)
      marked[fields[at]] = true
    end
  end
end
markers = table.concat(markers)
if markers ~= known_markers then return {'forgotten', markers} end

for _, side in ipairs({users, items}) do
  local rows, fields, names, owners = {}, {}, {}, {}
  for at = 1, #side.unchecked / 4 do
    rows[at] = struct.unpack('<I4', side.unchecked, 4 * at - 3) + 1
    fields[at], names[at] = id_of(side, rows[at])
  end
  side.named = {}
  for at, name in ipairs(read_all('HMGET', side.names_key, fields)) do
    side.named[rows[at]] = name and true
    if not name then
      name = owners[fields[at]] or names[at]
      owners[fields[at]] = name
    end
    if name ~= names[at] then return {'collision', side.name, names[at]} end
  end
end

local function base_of(tail) return tail:sub(1, -2) .. 'b' end

-- A running backup reads each user as of its start, so keep what the first change overwrites.
if redis.call('EXISTS', backup) == 1 then
  for at = 1, #users.records do
    local field = id_of(users, at)
    if redis.call('HEXISTS', backup, 'b' .. field) == 0 then
      local tail = KEYS[FIRST_ROW + at]
      local parts = redis.call('MGET', base_of(tail), tail)
      redis.call('HSET', backup, 'b' .. field, parts[1] or '', 't' .. field, parts[2] or '')
    end
  end
  for _, id in ipairs(event_ids) do redis.call('HSET', backup, 'e' .. id, '') end
end

local call, keys = redis.call, KEYS
for _, side in ipairs({users, items}) do
  local records, named, first_key = side.records, side.named, side.first_key
  for at = 1, #records do
    local tail = keys[first_key + at]
    local is_new_tail = call('APPEND', tail, records[at]) == #records[at]
    -- An id that was checked earlier may have been erased or lost since, and then its tail was too.
    if named[at] == false or is_new_tail and not named[at] then
      local field, name = id_of(side, at)
      if call('HSETNX', side.names_key, field, name) == 1 and side == users and marked[field] then
        -- A new history outranks every version of the forgotten one, which a slow solve may still save.
        call('SET', base_of(tail), struct.pack('<i8i8d', 0, now, 0))
      end
    end
  end
end

for at, field in ipairs(forget_fields) do
  local marker = redis.call('HGET', forgotten, field)
  if not marker or int64(forgets[at]) >= int64(marker) then
    redis.call('HSET', forgotten, field, forgets[at]:sub(1, 8) .. struct.pack('<i8', now))
    redis.call('HSET', erasing, field, forgets[at])
  end
end

for at, field in ipairs(detail_fields) do
  local current = redis.call('HGET', catalog, field)
  if not current or int64(details[at]) >= int64(current) then redis.call('HSET', catalog, field, details[at]) end
end

for _, entry in ipairs(reject_entries) do push_capped(rejects, entry, state, 'reject_bytes', tonumber(reject_limit)) end
if reject_count ~= '0' then redis.call('HINCRBY', state, 'rejected', reject_count) end

-- A loaded file's ids expire together, and dropping millions at once would hold Redis for seconds.
local expired = math.min(redis.call('ZCOUNT', seen, '-inf', now / 1e6), 1000 + #event_ids)
if expired > 0 then redis.call('ZREMRANGEBYRANK', seen, 0, expired - 1) end
if token ~= '' then redis.call('ZADD', seen, now / 1e6 + token_seconds, token) end
for _, id in ipairs(event_ids) do redis.call('ZADD', seen, now / 1e6 + id_seconds, id) end

for at = 1, #sources do redis.call('HSET', positions, sources[at], ends[at]) end

if event_count ~= '0' then redis.call('HINCRBY', state, 'events', event_count) end
-- Until the writer removes this, others know that the batch may still need solving and announcing.
if event_count ~= '0' or #sources > 0 then redis.call('HSET', writers, writer, digits(now)) end
local clock = redis.call('HGET', state, 'clock')
if latest ~= '' and (not clock or tonumber(latest) > tonumber(clock)) then redis.call('HSET', state, 'clock', latest) end
return {'applied'}
