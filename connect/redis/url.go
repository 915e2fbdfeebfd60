package redis

import (
	"crypto/tls"
	"errors"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/redis/rueidis"
)

var parameters = []string{"addr", "master_set", "sentinel_username", "sentinel_password"}

// clientOptions checks a URL. Its errors quote none of it, as any part may be a secret.
func clientOptions(rawURL string, tlsConfig *tls.Config, timeout time.Duration) (o rueidis.ClientOption, err error) {
	if rawURL == "" {
		return o, errors.New("url is required")
	}
	u, err := url.Parse(rawURL)
	var query url.Values
	if err == nil {
		query, err = url.ParseQuery(u.RawQuery)
	}
	if err != nil || strings.Contains(rawURL, "#") {
		return o, errors.New("url is malformed: check its port, and percent-encode special characters in its passwords")
	}
	if u.Hostname() == "" || u.Scheme != "redis" && u.Scheme != "rediss" {
		return o, errors.New("url must start with redis:// or rediss:// and a host")
	}
	for name := range query {
		if !slices.Contains(parameters, name) {
			return o, errors.New("url has a parameter other than " + strings.Join(parameters, ", "))
		}
	}
	if o, err = rueidis.ParseURL(rawURL); err != nil || o.SelectDB < 0 {
		return o, errors.New("url's path must be a database's number")
	}
	if tlsConfig != nil {
		if u.Scheme != "rediss" {
			return o, errors.New("tls is set, but the url is not rediss")
		}
		o.TLSConfig = tlsConfig
	}

	o.DisableCache = true // The cache has its own, with a bound on its lag.
	o.DisableRetry = true // A failure has to be seen to be made up for.
	o.PipelineMultiplex = -1
	o.ReadBufferEachConn, o.WriteBufferEachConn = 32<<10, 32<<10
	o.Dialer.Timeout, o.ConnWriteTimeout = timeout, timeout

	o.Sentinel.Dialer, o.Sentinel.TLSConfig = o.Dialer, o.TLSConfig
	o.Sentinel.TopologyRefreshInterval = time.Second // In case the news of a failover is lost.
	o.Sentinel.Username, o.Sentinel.Password = o.Username, o.Password
	if query.Has("sentinel_username") || query.Has("sentinel_password") {
		o.Sentinel.Username, o.Sentinel.Password = query.Get("sentinel_username"), query.Get("sentinel_password")
	}
	return o, nil
}
