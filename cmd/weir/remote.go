package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"

	"github.com/weirflow/weir/internal/api"
)

// relayFlags say which running relay a command talks to.
type relayFlags struct {
	To    string `group:"Relay:" help:"Its URL, or host:port; by default ${default}." default:"${address}" env:"WEIR_URL" placeholder:"URL"`
	Token string `group:"Relay:" help:"Its token." env:"WEIR_TOKEN" placeholder:"TOKEN"`
	CA    string `group:"Relay:" help:"The authority to trust in place of the system's, as PEM." env:"WEIR_CA" placeholder:"FILE"`
	Cert  string `group:"Relay:" help:"A client certificate, as PEM." env:"WEIR_CERT" placeholder:"FILE"`
	Key   string `group:"Relay:" help:"The key of --cert, if it is not in the same file." env:"WEIR_KEY" placeholder:"FILE"`
}

func (f relayFlags) client() (*api.Client, error) {
	secure, err := f.certificates()
	if err != nil {
		return nil, err
	}
	client, err := api.NewClient(f.To, f.Token, secure)
	if err != nil {
		return nil, usageError{err}
	}
	return client, nil
}

// certificates is nil if no flag names any.
func (f relayFlags) certificates() (*tls.Config, error) {
	switch {
	case f.Key != "" && f.Cert == "":
		return nil, usageError{errors.New("--key needs --cert")}
	case f.CA == "" && f.Cert == "":
		return nil, nil
	}
	secure := new(tls.Config)
	if f.CA != "" {
		pem, err := os.ReadFile(f.CA)
		if err != nil {
			return nil, fmt.Errorf("--ca: %w", err)
		}
		if secure.RootCAs = x509.NewCertPool(); !secure.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("--ca: %s holds no PEM certificate", f.CA)
		}
	}
	if f.Cert != "" {
		pair, err := tls.LoadX509KeyPair(f.Cert, cmp.Or(f.Key, f.Cert))
		if err != nil {
			return nil, fmt.Errorf("--cert and --key: %w", err)
		}
		secure.Certificates = []tls.Certificate{pair}
	}
	return secure, nil
}

// A name is that of a stream or a sink, and so is safe in a path.
type name string

func (n name) Validate() error { return api.CheckName("stream or sink", string(n)) }

// streamTarget is the start of every command about one stream.
type streamTarget struct {
	Stream name `arg:"" help:"The stream."`
	relayFlags
}

func (t streamTarget) request(method string, query url.Values, path []string) api.Request {
	return api.Request{Method: method, Query: query, Path: append([]string{"v1", "streams", string(t.Stream)}, path...)}
}

// command has the relay do something, and prints what it did.
func (t streamTarget) command(ctx context.Context, method string, query url.Values, path ...string) error {
	client, err := t.client()
	if err != nil {
		return err
	}
	done, err := api.Call[api.Done](ctx, client, t.request(method, query, path))
	if err == nil {
		fmt.Println(done.Message)
	}
	return err
}

// list copies a listing to standard output.
func (t streamTarget) list(ctx context.Context, query url.Values, path ...string) error {
	client, err := t.client()
	if err != nil {
		return err
	}
	body, err := client.Open(ctx, t.request(http.MethodGet, query, path))
	if err != nil {
		return err
	}
	defer body.Close()
	if _, err := io.Copy(os.Stdout, body); err != nil && ctx.Err() == nil {
		return fmt.Errorf("the listing was cut short, and the relay's log says why: %w", err)
	}
	return nil
}
