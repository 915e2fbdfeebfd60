// Package redis joins caches through Redis: a single server, Sentinel or Cluster.
//
// A [Tier] is what the instances of one cache share. A [Sink] takes a database's
// change events, and invalidates both those caches and plain keys.
//
// # URLs
//
//	redis://user:password@host:6379/0
//	rediss://host                                   with TLS
//	redis://node1:6379?addr=node2:6379              a Cluster, by any of its nodes
//	redis://s1:26379?addr=s2:26379&master_set=NAME  Sentinel
//
// Sentinels are given the URL's user and password, unless it has the parameter
// sentinel_username or sentinel_password.
package redis
