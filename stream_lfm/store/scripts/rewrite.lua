#!lua flags=allow-oom
-- Replace the base, and the start of the tail, of segments that nobody rewrote since they were read.
-- Returns how many were left alone. An `expire` or a `move` changes all its segments or none.
--include snapshot_copies

local args, key = named()
local purpose, headers, tails, bases = args.purpose, args.headers, args.tails, args.bases
local users = pieces(args.users, 8)  -- of the first segments

local function keys_of(at) return KEYS[args.named_keys + 2 * at - 1], KEYS[args.named_keys + 2 * at] end

local rests, conflicts = {}, 0
for at = 1, #bases do
  local base_key, tail_key = keys_of(at)
  local header, tail = redis.call('GETRANGE', base_key, 0, 15), redis.call('GET', tail_key) or ''
  -- Expiring a delete keeps the version, so it must not uncover a rating that came after the read.
  local may_grow = purpose ~= 'expire' or at > #users
  if header == headers[at] and (tail == tails[at] or may_grow and tail:sub(1, #tails[at]) == tails[at]) then
    rests[at] = tail:sub(#tails[at] + 1)
  elseif header ~= bases[at]:sub(1, 16) then  -- its own header means this call was sent twice
    conflicts = conflicts + 1
  end
end
if not next(rests) then return conflicts end

if purpose == 'expire' or purpose == 'move' then
  if conflicts > 0 then return conflicts end
  -- These copy users' events to their items, which an erasure under way may have cleared already.
  for _, pending in ipairs(read_all('HMGET', key.erasing, users)) do
    if pending then return 1 end
  end
end

if purpose == 'move' then
  for at, log in ipairs(read_all('HMGET', key.moved, users)) do
    if (log or '') ~= args.old_logs[at] then return 1 end
  end
  local copying = backup_runs(key.backup)
  for at, user in ipairs(users) do
    if copying then
      keep_user(key.backup, user, keys_of(at))
      redis.call('HSETNX', key.backup, 'moved:' .. user, args.old_logs[at])
    end
    redis.call('HSET', key.moved, user, args.new_logs[at])
  end
end

for at, rest in pairs(rests) do
  local base_key, tail_key = keys_of(at)
  if rest == '' then redis.call('DEL', tail_key) else redis.call('SET', tail_key, rest) end
  redis.call('SET', base_key, bases[at])
end
if purpose ~= 'compact' then redis.call('HINCRBY', key.state, 'edits', 1) end
return conflicts
