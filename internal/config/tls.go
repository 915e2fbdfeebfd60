package config

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"os"
)

// tlsText is true, false, or the files to use.
type tlsText struct {
	given bool
	flag  scalar
	files struct {
		CA, Cert, Key scalar
		ServerName    scalar `yaml:"server_name"`
	}
}

func (t *tlsText) UnmarshalYAML(decode func(any) error) error {
	t.given = true
	if decode(&t.flag) == nil {
		return nil
	}
	t.flag = scalar{}
	return decode(&t.files)
}

// clientTLS returns nil unless TLS is asked for.
func (c *checker) clientTLS(text tlsText) *tls.Config {
	on := text.given
	set(c, &on, "tls", text.flag, asBool)
	if !on {
		return nil
	}
	cfg, files := &tls.Config{}, text.files
	set(c, &cfg.ServerName, "server_name", files.ServerName, asText)
	set(c, &cfg.RootCAs, "ca", files.CA, func(path string) (*x509.CertPool, error) {
		pem, err := os.ReadFile(path)
		pool := x509.NewCertPool()
		if err == nil && !pool.AppendCertsFromPEM(pem) {
			err = errors.New(path + " holds no PEM certificate")
		}
		return pool, err
	})
	var keyPath string
	set(c, &keyPath, "key", files.Key, asText)
	if keyPath != "" && files.Cert.line == 0 {
		c.fail(files.Key, "key needs a cert")
	}
	set(c, &cfg.Certificates, "cert", files.Cert, func(path string) ([]tls.Certificate, error) {
		pair, err := tls.LoadX509KeyPair(path, cmp.Or(keyPath, path))
		return []tls.Certificate{pair}, err
	})
	return cfg
}

// serverTLS is for a listener. With a ca, every client needs a certificate from it.
func (c *checker) serverTLS(text tlsText) *tls.Config {
	cfg, files := c.clientTLS(text), text.files
	switch {
	case cfg == nil:
	case files.Cert.line == 0:
		c.fail(scalar{line: max(text.flag.line, files.CA.line, files.Key.line)}, "tls: a listener needs a cert")
	case files.ServerName.line > 0:
		c.fail(files.ServerName, "a listener has no server_name")
	case cfg.RootCAs != nil:
		cfg.ClientAuth, cfg.ClientCAs, cfg.RootCAs = tls.RequireAndVerifyClientCert, cfg.RootCAs, nil
	}
	return cfg
}
