package config

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/goccy/go-yaml/ast"

	"github.com/weirflow/weir/connect/webhook"
	"github.com/weirflow/weir/deliver"
)

type sinkText struct {
	sinkFields
	present map[string]place
}

type sinkFields struct {
	Type, Path, URL scalar

	Order, Batch, Concurrency, Rate scalar
	Timeout, Delay                  scalar
	MaxAttempts                     scalar `yaml:"max_attempts"`
	HoldKeys                        scalar `yaml:"hold_keys"`
	AtMostOnce                      scalar `yaml:"at_most_once"`

	Table, Upsert, Drained scalar
	IDWindow               scalar `yaml:"id_window"`
	Columns                map[string]scalar

	Format, Gzip scalar
	Scope        scalar `yaml:"idempotency_scope"`
	Headers      map[string]scalar
	Busy, Reject []scalar
	TooLarge     []scalar `yaml:"too_large"`
	TLS          struct {
		CA, Cert, Key scalar
		ServerName    scalar `yaml:"server_name"`
	}
}

// A place is where a value is, whatever it is.
type place struct{ line int }

func (p *place) UnmarshalYAML(node ast.Node) error {
	p.line = node.GetToken().Position.Line
	return nil
}

func (s *sinkText) UnmarshalYAML(decode func(any) error) error {
	if err := decode(&s.sinkFields); err != nil {
		return err
	}
	return decode(&s.present)
}

const (
	everyKeys    = "type batch rate delay max_attempts at_most_once "
	parallelKeys = "url order concurrency timeout hold_keys "
	sqlKeys      = "table columns upsert id_window drained "
)

// defaultConnections caps a database's writes at once, since each takes a connection.
const defaultConnections = 8

var sinkKeys = map[SinkType]string{
	SQLite:   everyKeys + sqlKeys + "path timeout",
	Postgres: everyKeys + sqlKeys + parallelKeys,
	MySQL:    everyKeys + sqlKeys + parallelKeys,
	HTTP:     everyKeys + parallelKeys + "format gzip headers busy reject too_large tls idempotency_scope",
	File:     everyKeys + "path",
	Stdout:   everyKeys,
}

func (c *checker) sink(name string, text sinkText, keyed bool) (s Sink) {
	types := map[string]SinkType{}
	for t := range sinkKeys {
		types[string(t)] = t
	}
	if set(c, &s.Type, "type", text.Type, asOneOf(types)); s.Type == "" {
		if text.Type.line == 0 {
			c.fail(scalar{line: max(text.Path.line, text.URL.line)}, "the sink %s needs a type", name)
		}
		return s
	}
	allowed := strings.Fields(sinkKeys[s.Type])
	for _, key := range slices.Sorted(maps.Keys(text.present)) {
		if !slices.Contains(allowed, key) {
			c.fail(scalar{line: text.present[key].line}, "a %s sink has no %s", s.Type, key)
		}
	}
	parallel := slices.Contains(allowed, "url")
	if parallel && text.URL.line == 0 {
		c.fail(text.Type, "the sink %s needs a url", name)
	} else if s.Type == File && text.Path.line == 0 {
		c.fail(text.Type, "the sink %s needs a path", name)
	}
	set(c, &s.Path, "path", text.Path, filepath.Abs)
	set(c, &s.URL, "url", text.URL, asText)

	if s.Type == Postgres || s.Type == MySQL {
		s.Delivery.Concurrency = defaultConnections
	}
	// A local sink takes one write at a time, and stream order keeps key order too.
	c.delivery(&s.Delivery, text, keyed && parallel)
	set(c, &s.SQL.Table, "table", text.Table, asText)
	set(c, &s.SQL.Upsert, "upsert", text.Upsert, asBool)
	set(c, &s.SQL.Drained, "drained", text.Drained, asBool)
	set(c, &s.SQL.Window, "id_window", text.IDWindow, asDuration)
	s.SQL.Columns = c.texts(text.Columns)
	if c.http(&s.HTTP, text); s.HTTP.Format == webhook.Object {
		s.Delivery.Batch.Count = 1
	}
	return s
}

func (c *checker) delivery(d *deliver.Config, text sinkText, keyed bool) {
	if keyed {
		d.Order = deliver.ByKey
	}
	set(c, &d.Order, "order", text.Order, asOneOf(map[string]deliver.Order{"stream": deliver.InOrder, "key": deliver.ByKey, "none": deliver.AnyOrder}))
	set(c, &d.Batch.Count, "batch", text.Batch, asCount)
	set(c, &d.Concurrency, "concurrency", text.Concurrency, asCount)
	set(c, &d.Rate, "rate", text.Rate, asRate)
	set(c, &d.Timeout, "timeout", text.Timeout, asTimeout)
	set(c, &d.Delay, "delay", text.Delay, asDuration)
	set(c, &d.MaxAttempts, "max_attempts", text.MaxAttempts, asCount)
	set(c, &d.HoldKeys, "hold_keys", text.HoldKeys, asBool)
	set(c, &d.AtMostOnce, "at_most_once", text.AtMostOnce, asBool)
	switch {
	case d.Order == deliver.ByKey && !keyed:
		c.fail(text.Order, "order: the stream has no key")
	case d.HoldKeys && (d.Order != deliver.ByKey || d.AtMostOnce):
		c.fail(text.HoldKeys, "hold_keys needs the order key, and no at_most_once")
	}
}

func (c *checker) http(h *webhook.Config, text sinkText) {
	set(c, &h.Format, "format", text.Format, asNamed[webhook.Format])
	set(c, &h.Gzip, "gzip", text.Gzip, asBool)
	set(c, &h.Scope, "idempotency_scope", text.Scope, asText)
	h.Headers = c.texts(text.Headers)
	h.Busy, h.Reject, h.TooLarge = c.counts("busy", text.Busy), c.counts("reject", text.Reject), c.counts("too_large", text.TooLarge)
	if _, ok := text.present["tls"]; !ok {
		return
	}

	h.TLS = &tls.Config{}
	set(c, &h.TLS.ServerName, "server_name", text.TLS.ServerName, asText)
	set(c, &h.TLS.RootCAs, "ca", text.TLS.CA, func(path string) (*x509.CertPool, error) {
		pem, err := os.ReadFile(path)
		pool := x509.NewCertPool()
		if err == nil && !pool.AppendCertsFromPEM(pem) {
			err = errors.New(path + " holds no PEM certificate")
		}
		return pool, err
	})
	var keyPath string
	if set(c, &keyPath, "key", text.TLS.Key, asText); keyPath != "" && text.TLS.Cert.line == 0 {
		c.fail(text.TLS.Key, "key needs a cert")
	}
	set(c, &h.TLS.Certificates, "cert", text.TLS.Cert, func(path string) ([]tls.Certificate, error) {
		pair, err := tls.LoadX509KeyPair(path, cmp.Or(keyPath, path))
		return []tls.Certificate{pair}, err
	})
}

func (c *checker) texts(scalars map[string]scalar) (texts map[string]string) {
	if scalars != nil {
		texts = map[string]string{}
	}
	for _, key := range slices.Sorted(maps.Keys(scalars)) {
		var text string
		set(c, &text, key, scalars[key], asText)
		texts[key] = text
	}
	return texts
}

// counts keeps an empty list apart from an absent one.
func (c *checker) counts(key string, scalars []scalar) (counts []int) {
	if scalars != nil {
		counts = make([]int, len(scalars))
	}
	for i, s := range scalars {
		set(c, &counts[i], key, s, asCount)
	}
	return counts
}
