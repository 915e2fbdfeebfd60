package testenv

import (
	"crypto/tls"
	"errors"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const redisProgram = "redis-server"

// A RedisServer is one Redis process on a loopback port, which asks for
// [Password]. Unless its settings say otherwise, it forgets its keys when killed.
type RedisServer struct {
	Daemon
	Address string
	// URL is redis://:password@address, or rediss:// with TLS.
	URL string
	// TLS, if the server speaks it, trusts the certificate in CertificateFile.
	TLS             *tls.Config
	CertificateFile string
}

// Redis runs a Redis server until the test ends. Settings are as for [StartRedis].
func Redis(t testing.TB, settings ...string) *RedisServer {
	t.Helper()
	Need(t, redisProgram)
	return untilTestEnds(t, func() (*RedisServer, error) { return StartRedis(settings...) })
}

// RedisTLS is [Redis] for a server that speaks only TLS.
func RedisTLS(t testing.TB, settings ...string) *RedisServer {
	t.Helper()
	Need(t, redisProgram)
	return untilTestEnds(t, func() (*RedisServer, error) { return StartRedisTLS(settings...) })
}

// StartRedis starts a Redis server, which the caller closes. Each setting is name=value.
func StartRedis(settings ...string) (*RedisServer, error) {
	return startRedis(redisOptions{settings: settings})
}

// StartRedisTLS is [StartRedis] for a server that speaks only TLS.
func StartRedisTLS(settings ...string) (*RedisServer, error) {
	return startRedis(redisOptions{settings: settings, tls: true})
}

type redisOptions struct {
	settings      []string
	tls, sentinel bool
}

func startRedis(options redisOptions) (*RedisServer, error) {
	program, err := find(redisProgram)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "weir-redis-")
	if err != nil {
		return nil, err
	}
	s := &RedisServer{Address: FreeAddress(), Daemon: Daemon{dir: dir, crash: os.Kill}}
	if err := s.install(program, options); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// install writes the server's files, and starts it for the first time.
func (s *RedisServer) install(program string, options redisOptions) error {
	command, err := commandsIn(s.dir)
	if err != nil {
		return err
	}
	host, port, _ := net.SplitHostPort(s.Address)
	address := url.URL{Scheme: "redis", User: url.UserPassword("", Password), Host: s.Address}
	own, args := []string{"bind=" + host, "port=" + port, "requirepass=" + Password}, []string{"redis.conf"}
	if options.sentinel {
		args = append(args, "--sentinel")
	} else {
		own = append(own, "masterauth="+Password, `save=""`, "repl-diskless-sync-delay=0")
	}
	if options.tls {
		address.Scheme = "rediss"
		certificate := NewCertificate()
		s.TLS, s.CertificateFile = certificate.Trust(), filepath.Join(s.dir, "certificate.pem")
		if err := os.WriteFile(s.CertificateFile, certificate.PEM(), 0o644); err != nil {
			return err
		}
		own = append(own, "port=0", "tls-port="+port, "tls-auth-clients=no",
			"tls-cert-file="+s.CertificateFile, "tls-key-file="+s.CertificateFile)
	}
	var config strings.Builder
	for _, setting := range slices.Concat(own, options.settings) {
		config.WriteString(strings.Replace(setting, "=", " ", 1) + "\n")
	}
	// Sentinels rewrite these files, so that a server comes back in the role that it last had.
	path := filepath.Join(s.dir, args[0])
	if err := errors.Join(os.WriteFile(path, []byte(config.String()), 0o600), os.Chmod(path, 0o666)); err != nil {
		return err
	}
	s.URL = address.String()
	s.command = func() *exec.Cmd { return command(program, args...) }
	s.ready = func() error {
		_, err := s.Try("PING")
		return err
	}
	return s.Start()
}
