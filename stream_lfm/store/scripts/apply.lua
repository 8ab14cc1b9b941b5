#!lua
-- Apply one slice of a shard's events: both sides' histories and the source positions, all or nothing.
-- Where the caller built the slice on outdated facts, write nothing and return the facts.
--include snapshot_copies
--include reject_log
--include impressions

local args, key = named()
local call, keys, now = redis.call, KEYS, microseconds()

-- Checks.

local function applied()
  return {'applied', call('EXISTS', key.erasing, key['erasing:item'], key.moving)}
end

if args.token ~= '' and call('ZSCORE', key.seen, args.token) then return applied() end

local positions = read_all('HMGET', key.positions, args.sources)
for at, start in ipairs(args.starts) do
  if (positions[at] or '0') ~= start then return {'positions', positions} end
end

local repeats = {}
for at, expiry in ipairs(read_all('ZMSCORE', key.seen, args.event_ids)) do
  if expiry and tonumber(expiry) > now / 1e6 then repeats[#repeats + 1] = args.event_ids[at] end
end
if #repeats > 0 then return {'repeats', repeats} end

-- Each of these keys that a hash holds, with its value.
local function held(hash, packed_keys)
  local found = {}
  if packed_keys ~= '' and call('EXISTS', hash) == 1 then
    local fields = pieces(packed_keys, 8)
    for at, value in ipairs(read_all('HMGET', hash, fields)) do
      if value then found[fields[at]], found[#found + 1] = true, fields[at] .. string.char(#value) .. value end
    end
  end
  return found
end

local horizon = call('HGET', key.state, 'horizon') or '0'
local facts = {backup_runs(key.backup) and '1' or '', tonumber(args.oldest) < tonumber(horizon) and horizon or ''}
local found = {}
for at, name in ipairs(args.tables) do
  found[name] = held(key[name], args.subjects[at])
  facts[#facts + 1] = table.concat(found[name])
end
for at, fact in ipairs(facts) do
  if fact ~= args.facts[at] then return {'facts', facts} end
end

-- A side has a row for each history that it appends to: the key, where its id ends, the id's size, and
-- where its records end. Making a Lua string costs as much as an append, so ids stay packed until needed.
local function read_side(name, first_key)
  local rows = args[name .. '_rows']
  return {
    name = name, first_key = first_key, rows = rows, count = #rows / 20, names_key = key['names:' .. name],
    ids = args[name .. '_ids'], unchecked = args[name .. '_unchecked'], records = args[name .. '_records'],
  }
end

local function id_of(side, at)
  local field, last, size = struct.unpack('<c8I4I4', side.rows, 20 * at - 19)
  return field, side.ids:sub(last - size + 1, last)
end

local users = read_side('user', args.named_keys)
local items = read_side('item', users.first_key + users.count)
local first_base = items.first_key + items.count  -- users' bases are sent if a backup or a marker needs them

for _, side in ipairs({users, items}) do
  local rows, fields, ids, owners = {}, {}, {}, {}
  for at = 1, #side.unchecked / 4 do
    rows[at] = struct.unpack('<I4', side.unchecked, 4 * at - 3) + 1
    fields[at], ids[at] = id_of(side, rows[at])
  end
  side.named = {}
  for at, id in ipairs(read_all('HMGET', side.names_key, fields)) do
    side.named[rows[at]] = id and true
    if not id then
      id = owners[fields[at]] or ids[at]
      owners[fields[at]] = id
    end
    if id ~= ids[at] then return {'collision', side.name, ids[at]} end
  end
end

-- Histories.

if facts[1] == '1' then
  for at = 1, users.count do
    keep_user(key.backup, id_of(users, at), keys[first_base + at], keys[users.first_key + at])
  end
  for _, id in ipairs(args.event_ids) do call('HSET', key.backup, 'e' .. id, '') end
end

for _, side in ipairs({users, items}) do
  local rows, records, named, first_key = side.rows, side.records, side.named, side.first_key
  local numbers, sub, from = struct.unpack, string.sub, 0
  for at = 1, side.count do
    local to = numbers('<I4', rows, 20 * at - 3)
    local is_new_tail = call('APPEND', keys[first_key + at], sub(records, from + 1, to)) == to - from
    from = to
    -- An id that was checked earlier may have been erased or lost since, and then its tail was too.
    if named[at] == false or is_new_tail and not named[at] then
      local field, id = id_of(side, at)
      if call('HSETNX', side.names_key, field, id) == 1 and side == users and found.forgotten[field] then
        -- A new history outranks every version of the forgotten one, which a slow solve may still save.
        call('SET', keys[first_base + at], struct.pack('<i8i8d', 0, now, 0))
      end
    end
  end
end

-- Watermarks and markers; see markers.py.

local function line(intercept, arrival) return intercept + math.floor(arrival / args.slowdown) end

for at, name in ipairs(args.tables) do
  for _, raised in ipairs(pieces(args.watermarks[at], 32)) do
    local field, intercept, since, earliest = struct.unpack('<c8i8i8i8', raised)
    local old = call('HGET', key[name], field)
    if not old or intercept > int64(old) then
      if old and line(int64(old), since) > since then since = math.min(since, math.max(int64(old, 17), earliest)) end
      call('HSET', key[name], field, struct.pack('<i8i8i8i8', intercept, now, since, 0))
    end
  end
end

local function mark(packed, markers, pending, watermarks)
  local field, covers, arrival, arrived_before = struct.unpack('<c8i8i8i8', packed)
  call('HSET', markers, field, struct.pack('<i8i8i8i8', covers, now, arrival, arrived_before))
  call('HSET', pending, field, struct.pack('<i8i8B', covers, now, args.follow_merges))
  for _, hash in ipairs(watermarks) do
    local old = call('HGET', hash, field)
    if old and line(int64(old), arrival) <= math.max(arrival, covers + 1) then call('HDEL', hash, field) end
  end
  return field, covers
end

for _, packed in ipairs(pieces(args.forgets, 32)) do mark(packed, key.forgotten, key.erasing, {key['ahead:user']}) end

-- The catalogue. Each part of a listing is a time and a value; see catalog.py.

for at, field in ipairs(pieces(args.listed, 8)) do
  local change, stored = args.listings[at], call('HGET', key.listings, field)
  if stored then
    local listing = cmsgpack.unpack(stored)
    for part, new in pairs(cmsgpack.unpack(change)) do
      if not listing[part] or new[1] >= listing[part][1] then listing[part] = new end
    end
    change = cmsgpack.pack(listing)
  end
  call('HSET', key.listings, field, change)
end

for _, packed in ipairs(pieces(args.item_deletes, 32)) do
  local field, covers = mark(packed, key.deleted, key['erasing:item'], {key['ahead:item'], key['ahead:listing']})
  local stored, later = call('HGET', key.listings, field), {}
  for part, value in pairs(stored and cmsgpack.unpack(stored) or {}) do
    if value[1] > covers then later[part] = value end
  end
  if next(later) then call('HSET', key.listings, field, cmsgpack.pack(later)) else call('HDEL', key.listings, field) end
end

-- Merged users; see user_merges.py.

for at, field in ipairs(pieces(args.merged, 8)) do
  local stored, merge = call('HGET', key.merged, field), cmsgpack.unpack(args.merges[at])
  local merges = {merge}
  for _, other in ipairs(stored and cmsgpack.unpack(stored) or {}) do
    if other[1] ~= merge[1] or other[2] ~= merge[2] then merges[#merges + 1] = other end
  end
  table.sort(merges, function(one, other) return one[1] < other[1] or one[1] == other[1] and one[2] < other[2] end)
  if #merges > tonumber(args.most_merges) then table.remove(merges, 1) end
  call('HSET', key.merged, field, cmsgpack.pack(merges))
end
for _, entry in ipairs(held(key.merged, args.subjects[1])) do call('HSET', key.moving, entry:sub(1, 8), digits(now)) end

if #args.impressions > 0 then
  local impression_keys = {}
  for at = #keys - args.impression_keys + 1, #keys do impression_keys[#impression_keys + 1] = keys[at] end
  write_impressions(impression_keys, args.impressions)
end

-- Bookkeeping.

add_rejects(key, args.rejects, tonumber(args.reject_byte_limit))
if #args.rejects > 0 then call('HINCRBY', key.state, 'rejected', #args.rejects) end

-- A loaded file's ids expire together, and dropping millions at once would hold Redis for seconds.
local expired = math.min(call('ZCOUNT', key.seen, '-inf', now / 1e6), 1000 + #args.event_ids)
if expired > 0 then call('ZREMRANGEBYRANK', key.seen, 0, expired - 1) end
if args.token ~= '' then call('ZADD', key.seen, now / 1e6 + args.token_seconds, args.token) end
for _, id in ipairs(args.event_ids) do call('ZADD', key.seen, now / 1e6 + args.id_seconds, id) end

for at, source in ipairs(args.sources) do call('HSET', key.positions, source, args.ends[at]) end

if args.event_count ~= '0' then call('HINCRBY', key.state, 'events', args.event_count) end
-- Until the writer removes this dirty flag, others know that the batch may still need solving.
if args.writer ~= '' and (args.event_count ~= '0' or #args.sources > 0) then
  call('HSET', key.writers, args.writer, digits(now))
end
local clock = call('HGET', key.state, 'clock')
if args.latest ~= '' and (not clock or tonumber(args.latest) > tonumber(clock)) then
  call('HSET', key.state, 'clock', args.latest)
end
return applied()
