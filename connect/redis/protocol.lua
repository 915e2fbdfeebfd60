-- One step of the protocol that tier.go argues for, on one shard of one cache.
--
-- KEYS[1] is the shard's head, a hash:
--   format      the version of all this, which begins each message too
--   generation  entries of any other do not count
--   sequence    how many changes have been published in this generation
--   server      the replication ID under which the generation began
--   beat        when an instance last called, and silence when a long pause in that ended
--   hold        the hold-off, hold_seen when it was last asked for, and held when
--               that of the whole shard ends
--   fed         up to when a sink has passed on every commit, if one has ever said
-- The other keys are entries, named head:key, each a hash:
--   g  its generation
--   k  "v" for a value or "a" for an absence, v the value, x when it expires,
--      b when the claim that filled it was made
--   t  the token of the claim on it, c when that was made, l when a reader's claim lapses
--   h  when its hold-off ends
-- Times are the server's, in milliseconds.
--
-- Each call makes every function anew, so each is defined just ahead of the steps that
-- need it, and the commonest come first. A number is slow to pass to a command.

local FORMAT = '1'

local call, tonumber, KEYS, ARGV = redis.call, tonumber, KEYS, ARGV
local step, channel, shard, sender, known_server, token = unpack(ARGV, 1, 6)
local head = KEYS[1]

local time = call('TIME')
local now_text = time[1] .. string.sub('00000' .. time[2], -6, -4)
local now = tonumber(now_text)
local format, generation, sequence, server, hold, held, fed =
  unpack(call('HMGET', head, 'format', 'generation', 'sequence', 'server', 'hold', 'held', 'fed'))
if format and format ~= FORMAT then
  return redis.error_reply('WEIR the cache has format ' .. format .. ', and this version of Weir reads only ' .. FORMAT)
end

-- A restart and a promotion both change the server's ID.
local function is_this_server(id)
  return id and string.find(call('INFO', 'replication'), 'master_replid:' .. id .. '\r', 1, true)
end

local function claim(key, entry_generation, lapses, lease)
  if entry_generation and entry_generation ~= generation then
    call('UNLINK', key)
  end
  call('HSET', key, 'g', generation, 't', token, 'c', now_text, 'l', lapses)
  if entry_generation ~= generation or call('PTTL', key) < tonumber(lease) then
    call('PEXPIRE', key, lease)
  end
end

if (step == 'read' or step == 'position') and not (server == known_server and is_this_server(server)) then
  return redis.error_reply('WEIR the server has restarted, been replaced or lost its keys since the last heartbeat')
end

if step == 'read' then
  local lease, grace, feed_lag = ARGV[7], ARGV[8], ARGV[9]
  local USE, LOAD, WAIT, PASS = 0, 1, 2, 3
  local results = {}
  for i = 2, #KEYS do
    local g, kind, value, expires, born, lapses, key_held = unpack(call('HMGET', KEYS[i], 'g', 'k', 'v', 'x', 'b', 'l', 'h'))
    if g ~= generation then
      kind, value, expires, lapses, key_held = false, false, false, false, false
    elseif kind and fed and feed_lag ~= '0' and now - math.max(fed, born) > tonumber(feed_lag) then
      kind, value, expires = false, false, false
    end
    local fresh, next_step = (expires or now) - now, LOAD
    if fresh > 0 or kind == 'v' and fresh + grace > 0 then
      next_step = USE
    elseif now < math.max(held or 0, key_held or 0) then
      next_step = PASS
    elseif lapses and now < tonumber(lapses) then
      next_step = WAIT
    else
      claim(KEYS[i], g, string.format('%d', now + lease), lease)
    end
    results[i - 1] = {next_step, kind or '', value or '', fresh}
  end
  return results
end

-- Without a head no entry counts and no instance will go on trusting its own, so only
-- a heartbeat has anything to do. The others leave no key where there is no cache.
if not generation and step ~= 'beat' then
  return (step == 'fill' or step == 'replace') and {} or {'', 0, ''}
end

if step == 'claim' then
  for i = 2, #KEYS do
    claim(KEYS[i], call('HGET', KEYS[i], 'g'), '0', ARGV[7])
  end
  return {}
end

hold = tonumber(hold) or 0

local function publish(names)
  call('PUBLISH', channel, string.format('%s %s %s %d %s ', FORMAT, shard, generation, sequence, sender) .. names)
end

-- Drops the keys, whoever has claimed them, and says so.
local function invalidate()
  call('UNLINK', unpack(KEYS, 2))
  local names, name_at = {}, #head + 2
  for i = 2, #KEYS do
    if hold > 0 then
      call('HSET', KEYS[i], 'g', generation, 'h', now + hold)
      call('PEXPIRE', KEYS[i], hold)
    end
    local name = string.sub(KEYS[i], name_at)
    names[i - 1] = string.format('%d:', #name) .. name
  end
  sequence = call('HINCRBY', head, 'sequence', '1')
  publish(table.concat(names))
end

if step == 'invalidate' then
  invalidate()
  return {}
end

-- These end the caller's claims. Each key has four arguments.
if step == 'fill' or step == 'replace' then
  local written, mine, claimed = step == 'replace', {}, {}
  for i = 2, #KEYS do
    local g, t, c = unpack(call('HMGET', KEYS[i], 'g', 't', 'c'))
    mine[i - 1], claimed[i] = g == generation and t == token and 1 or 0, c
  end
  if written then
    invalidate()
  end
  for i = 2, #KEYS do
    local key, kind, value, fresh, keep = KEYS[i], unpack(ARGV, 4 * i - 1, 4 * i + 2)
    if mine[i - 1] == 1 then
      if not written then
        call('HDEL', key, 't', 'c', 'l')
      end
      if kind ~= '' then
        call('HSET', key, 'g', generation, 'k', kind, 'v', value, 'x', string.format('%d', now + fresh), 'b', claimed[i])
        call('PEXPIRE', key, string.format('%d', math.max(fresh + keep, written and hold or 0)))
      elseif not written and call('HEXISTS', key, 'k') == 0 then
        call('UNLINK', key)
      end
    end
  end
  return mine
end

held, fed = tonumber(held) or 0, tonumber(fed)

local function regenerate()
  call('HDEL', head, 'silence') -- A script that has begun to write may finish, even if memory is full.
  generation, sequence, server = token, 0, string.match(call('INFO', 'replication'), 'master_replid:(%x+)')
  call('HSET', head, 'format', FORMAT, 'generation', generation, 'sequence', sequence, 'server', server, 'held', now + hold)
  publish('')
end

if step == 'renew' then
  local lease = tonumber(ARGV[7])
  for i = 2, #KEYS do
    local g, t = unpack(call('HMGET', KEYS[i], 'g', 't'))
    if g == generation and t == ARGV[i + 6] then
      call('HSET', KEYS[i], 'l', now + lease)
      if call('PTTL', KEYS[i]) < lease then
        call('PEXPIRE', KEYS[i], lease)
      end
    end
  end

elseif step == 'beat' then
  local max_lag, hold_off, cut_off = tonumber(ARGV[7]), tonumber(ARGV[8]), tonumber(ARGV[9])
  local DAY, MINUTE = 86400000, 60000
  local beat, silence, hold_seen = unpack(call('HMGET', head, 'beat', 'silence', 'hold_seen'))
  call('PEXPIRE', head, DAY) -- A write, which a replica refuses.
  if hold_off >= hold or now - hold_seen > MINUTE then
    call('HSET', head, 'hold', hold_off, 'hold_seen', now, 'held', hold_off > hold and now + hold_off or held)
    hold = hold_off
  end
  if beat and now - beat > max_lag then
    silence = now
    call('HSET', head, 'silence', silence)
  end
  local outage = cut_off > 0 and silence and now - silence <= cut_off
  if outage or not is_this_server(server) or known_server ~= '' and known_server ~= server then
    regenerate()
    call('PEXPIRE', head, DAY)
  end
  call('HSET', head, 'beat', now)
  if ARGV[10] == 'true' and not fed then -- The server has forgotten that there is a feed.
    fed = 0
    call('HSET', head, 'fed', fed)
  end
  return {generation, tonumber(sequence), server, fed and math.max(now - fed, 0) or -1}

elseif step == 'clear' then
  regenerate()

elseif step == 'watch' then
  if known_server ~= '' and not is_this_server(known_server) then
    regenerate()
  end
  local age = ARGV[7]
  if age then
    call('HDEL', head, 'fed') -- As in regenerate.
    call('HSET', head, 'fed', math.max(math.min(fed or 0, now), now - age))
  end
end

return {generation, tonumber(sequence), server}
