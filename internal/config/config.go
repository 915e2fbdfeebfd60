// Package config reads and checks the relay's settings.
package config

import (
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/weirflow/weir/internal/api"
	"github.com/weirflow/weir/link"
)

// Config is the relay's settings.
type Config struct {
	// Listen is for HTTP. Wire is for the protocol of that name, or is empty.
	Listen, Wire string
	OTLP         OTLP
	// TLS, if not nil, is for every listener.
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

// OTLP is where OpenTelemetry's logs come in and go.
type OTLP struct {
	// GRPC is an address, or is empty.
	GRPC, Stream string
}

// Default returns the settings that an empty file gives.
func Default() Config {
	return Config{Listen: api.DefaultAddress, Data: "./weir-data", Memory: 32 << 20, OTLP: OTLP{Stream: "otlp"}}
}

// CheckListen refuses an address that is malformed, or open to others with no token.
func (c Config) CheckListen() error {
	err := c.checkAddress("listen", c.Listen)
	if c.Wire != "" {
		err = errors.Join(err, c.checkAddress("wire", c.Wire))
	}
	if c.OTLP.GRPC != "" {
		err = errors.Join(err, c.checkAddress("otlp.grpc", c.OTLP.GRPC))
	}
	taken := map[string]string{}
	for _, stream := range slices.Sorted(maps.Keys(c.Streams)) {
		sources := c.Streams[stream].Sources
		for _, name := range slices.Sorted(maps.Keys(sources)) {
			if address, what := sources[name].Listen, "source "+name+" of stream "+stream; taken[address] != "" {
				err = errors.Join(err, fmt.Errorf("%s: %s is also the address of the %s", what, address, taken[address]))
			} else if address != "" {
				err, taken[address] = errors.Join(err, c.checkTokenless(what, sources[name])), what
			}
		}
	}
	return err
}

func hostOf(key, address string) (string, error) {
	host, port, err := net.SplitHostPort(address)
	if _, badPort := strconv.ParseUint(port, 10, 16); err != nil || badPort != nil {
		return "", fmt.Errorf("%s: %q is not host:port, such as %s", key, address, api.DefaultAddress)
	}
	return host, nil
}

// checkTokenless is for a source whose protocol has no place for a token.
func (c Config) checkTokenless(what string, source Source) error {
	host, err := hostOf(what, source.Listen)
	if certified := c.TLS != nil && c.TLS.ClientCAs != nil; err != nil || IsLoopback(host) || certified || len(source.Syslog.Allow) > 0 {
		return err
	}
	return fmt.Errorf("%s: %s is reachable from other machines, and its senders have no token: "+
		"list their networks in allow, or give tls a ca so that they need certificates", what, source.Listen)
}

func (c Config) checkAddress(key, address string) error {
	host, err := hostOf(key, address)
	if err != nil {
		return err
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
