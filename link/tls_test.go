package link

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"slices"
	"testing"

	. "github.com/weirflow/weir/internal/testenv"
)

func TestAStrangerMaySendOnlySoMuch(t *testing.T) {
	l, certificate := Must(New(Config{})), NewCertificate()
	defer l.Close()
	pair := Must(tls.X509KeyPair(certificate.PEM(), certificate.PEM()))
	serve := func(client func(net.Conn)) (*Conn, *tls.Conn) {
		near, far := net.Pipe()
		t.Cleanup(func() { near.Close() })
		go client(far)
		c := l.Wrap(near)
		return c, c.ServeTLS(&tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequireAnyClientCert})
	}

	_, secure := serve(func(c net.Conn) {
		defer c.Close()
		for range 3 { // Records of a hello of 65,535 bytes.
			_, _ = c.Write(append([]byte("\x16\x03\x01\x40\x00\x01\x00\xff\xff"), make([]byte, 16<<10-4)...))
		}
	})
	Equal(t, "a long hello is refused", errors.Is(secure.Handshake(), errLongHandshake), true)

	trust := certificate.Trust()
	trust.ServerName = "127.0.0.1"
	trust.CurvePreferences, trust.DynamicRecordSizingDisabled = []tls.CurveID{tls.SecP384r1MLKEM1024}, true
	chain := slices.Repeat(pair.Certificate, 12<<10/len(pair.Certificate[0]))
	trust.Certificates = []tls.Certificate{{Certificate: chain, PrivateKey: pair.PrivateKey}}
	c, secure := serve(func(c net.Conn) { _, _ = tls.Client(c, trust).Write(make([]byte, 4*maxHandshake)) })
	_, err := secure.Read(make([]byte, 1))
	Equal(t, "a post-quantum hello, a long chain and a full record", err, nil)
	c.SetActive()
	Must(io.CopyN(io.Discard, secure, 4*maxHandshake-1))
}
