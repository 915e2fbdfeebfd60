// Package config reads and checks the relay's settings.
package config

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/weirflow/weir/internal/api"
	"github.com/weirflow/weir/link"
)

// Config is the relay's settings.
type Config struct {
	// Listen is for HTTP. Wire is for the protocol of that name, or is empty.
	Listen, Wire string
	// TLS, if not nil, is for both.
	TLS *tls.Config
	// Token may do anything, and WriteTokens may only send events.
	Token       string
	WriteTokens []string
	Admission   link.Admission
	// LinkRate is in bytes a second, or zero to have it found.
	LinkRate float64

	Data    string
	Memory  int64
	Streams map[string]Stream
}

// Default returns the settings that an empty file gives.
func Default() Config {
	return Config{Listen: api.DefaultAddress, Data: "./weir-data", Memory: 32 << 20}
}

// CheckListen refuses an address that is malformed, or open to others with no token.
func (c Config) CheckListen() error {
	err := c.checkAddress("listen", c.Listen)
	if c.Wire != "" {
		err = errors.Join(err, c.checkAddress("wire", c.Wire))
	}
	return err
}

func (c Config) checkAddress(key, address string) error {
	host, port, err := net.SplitHostPort(address)
	if _, badPort := strconv.ParseUint(port, 10, 16); err != nil || badPort != nil {
		return fmt.Errorf("%s: %q is not host:port, such as %s", key, address, api.DefaultAddress)
	}
	if c.Token == "" && !IsLoopback(host) {
		return fmt.Errorf("%s: %s is reachable from other machines, so it needs a token: "+
			"set token in the config, or WEIR_TOKEN in the environment", key, address)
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
