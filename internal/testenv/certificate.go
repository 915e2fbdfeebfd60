package testenv

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"
)

// A Certificate is for loopback, as a server or a client. It is signed by itself,
// so it is also the authority to trust.
type Certificate struct {
	CertPEM, KeyPEM string
}

// NewCertificate returns one with a new key.
func NewCertificate() Certificate {
	key := Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: rand.Text()}, // OpenSSL and Java find an issuer by its name.
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, DNSNames: []string{"localhost"},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
	}
	encode := func(kind string, content []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: content}))
	}
	return Certificate{
		CertPEM: encode("CERTIFICATE", Must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))),
		KeyPEM:  encode("PRIVATE KEY", Must(x509.MarshalPKCS8PrivateKey(key))),
	}
}

// PEM returns the key and the certificate as one file.
func (c Certificate) PEM() []byte { return []byte(c.KeyPEM + c.CertPEM) }

// Trust returns a client's config that trusts this certificate alone.
func (c Certificate) Trust() *tls.Config {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(c.CertPEM))
	return &tls.Config{RootCAs: roots, ServerName: "127.0.0.1"}
}
