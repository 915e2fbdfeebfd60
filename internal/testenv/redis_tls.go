package testenv

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"time"
)

const redisKeyFile = "key.pem"

// certify gives the server a certificate for loopback, signed by itself.
func (s *RedisServer) certify() error {
	key := Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, DNSNames: []string{"localhost"},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
	}
	certificate := Must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	s.TLS = &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "127.0.0.1"}
	s.TLS.RootCAs.AddCert(Must(x509.ParseCertificate(certificate)))
	s.CertificateFile = filepath.Join(s.dir, "certificate.pem")

	write := func(path, kind string, content []byte) error {
		return os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: content}), 0o644)
	}
	return errors.Join(
		write(s.CertificateFile, "CERTIFICATE", certificate),
		write(filepath.Join(s.dir, redisKeyFile), "PRIVATE KEY", Must(x509.MarshalPKCS8PrivateKey(key))))
}
