// Package config reads and checks the relay's settings.
package config

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/weirflow/weir/connect/sqlite"
	"github.com/weirflow/weir/connect/webhook"
	"github.com/weirflow/weir/deliver"
	"github.com/weirflow/weir/internal/api"
	"github.com/weirflow/weir/journal"
)

// Config is the relay's settings.
type Config struct {
	Listen  string
	Data    string
	Memory  int64
	Token   string
	Streams map[string]Stream
}

// Default returns the settings that an empty file gives.
func Default() Config {
	return Config{Listen: api.DefaultAddress, Data: "./weir-data", Memory: 32 << 20}
}

// Stream is one stream's settings. With no sinks it gets the default one.
type Stream struct {
	// Key and ID are JSON paths, or empty.
	Key, ID string
	Buffer  journal.Config
	Sources map[string]Source
	Sinks   map[string]Sink
}

// Source is one source's settings.
type Source struct{}

// A SinkType is a kind of destination.
type SinkType string

// The kinds of destination.
const (
	SQLite   SinkType = "sqlite"
	Postgres SinkType = "postgres"
	MySQL    SinkType = "mysql"
	HTTP     SinkType = "http"
	File     SinkType = "file"
	Stdout   SinkType = "stdout"
)

// Sink is one sink's settings.
type Sink struct {
	Type SinkType
	// Path is absolute, and is empty for the default database.
	Path, URL string
	SQL       sqlite.SinkConfig
	HTTP      webhook.Config
	Delivery  deliver.Config
}

// CheckListen refuses an address that is malformed, or open to others with no token.
func (c Config) CheckListen() error {
	host, port, err := net.SplitHostPort(c.Listen)
	if _, badPort := strconv.ParseUint(port, 10, 16); err != nil || badPort != nil {
		return fmt.Errorf("listen: %q is not host:port, such as %s", c.Listen, api.DefaultAddress)
	}
	if c.Token == "" && !IsLoopback(host) {
		return errors.New("listen: " + c.Listen + " is reachable from other machines, so it needs a token: " +
			"set token in the config, or WEIR_TOKEN in the environment")
	}
	return nil
}

// IsLoopback reports whether a host name or address can only mean this machine.
func IsLoopback(host string) bool {
	if address, err := netip.ParseAddr(host); err == nil {
		return address.IsLoopback()
	}
	return strings.EqualFold(strings.TrimSuffix(host, "."), "localhost")
}
