package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/goccy/go-yaml"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/weirflow/weir/internal/api"
)

type fileText struct {
	Listen, Data, Memory, Token scalar

	WriteTokens list `yaml:"write_tokens"`
	TLS         tlsText
	Wire        struct{ Listen scalar }
	OTLP        struct{ GRPC, Stream scalar }
	Link        struct{ Rate scalar }
	Connections struct {
		Max        scalar
		PerAddress scalar `yaml:"per_address"`
		WarmUp     scalar `yaml:"warm_up"`
	}
	Streams map[string]streamText
}

// Load reads a config file, or gives the defaults if path is empty. Either way,
// WEIR_TOKEN is the token unless the file has one.
func Load(path string) (Config, error) {
	cfg := Default()
	cfg.Token = os.Getenv("WEIR_TOKEN")
	if path == "" {
		return cfg, nil
	}
	source, err := os.ReadFile(path)
	if err != nil {
		return cfg, err
	}
	c := checker{paths: map[string]SinkType{}, topics: map[string]string{}}
	if text, err := decode(source); err != nil {
		c.problems = []error{err}
	} else {
		c.file(&cfg, text)
	}
	for i, problem := range c.problems {
		c.problems[i] = fmt.Errorf("%s: %w", path, problem)
	}
	return cfg, errors.Join(c.problems...)
}

func decode(source []byte) (text fileText, err error) {
	if source, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), source); err != nil {
		return text, err
	}
	decoder := yaml.NewDecoder(bytes.NewReader(bytes.ReplaceAll(source, []byte("\r\n"), []byte("\n"))), yaml.Strict())
	if err = decoder.Decode(&text); err == nil {
		if err = decoder.Decode(new(fileText)); err == nil {
			err = errors.New("the file has more than one YAML document")
		}
	}
	// The library's own message quotes the lines around, which may hold a secret.
	if located, ok := errors.AsType[yaml.Error](err); ok {
		return text, fmt.Errorf("line %d: %s", located.GetToken().Position.Line, located.GetMessage())
	}
	if errors.Is(err, io.EOF) {
		return text, nil
	}
	return text, err
}

func (c *checker) file(cfg *Config, text fileText) {
	set(c, &cfg.Listen, "listen", text.Listen, asText)
	set(c, &cfg.Data, "data", text.Data, asText)
	set(c, &cfg.Memory, "memory", text.Memory, asSize(1<<20))
	set(c, &cfg.Token, "token", text.Token, asToken)
	if cfg.WriteTokens = listOf(c, "write_tokens", text.WriteTokens, asToken); len(cfg.WriteTokens) > 0 && cfg.Token == "" {
		c.fail(text.WriteTokens[0], "write_tokens needs a token too, for everything else")
	}
	cfg.TLS = c.serverTLS(text.TLS)
	set(c, &cfg.Wire, "listen", text.Wire.Listen, asText)
	set(c, &cfg.OTLP.GRPC, "grpc", text.OTLP.GRPC, asText)
	set(c, &cfg.OTLP.Stream, "stream", text.OTLP.Stream, func(name string) (string, error) { return name, api.CheckName("stream", name) })
	set(c, &cfg.LinkRate, "rate", text.Link.Rate, asLinkRate)
	set(c, &cfg.Admission.MaxConns, "max", text.Connections.Max, asCount)
	set(c, &cfg.Admission.MaxPerAddr, "per_address", text.Connections.PerAddress, asCount)
	set(c, &cfg.Admission.WarmUp, "warm_up", text.Connections.WarmUp, asDuration)

	cfg.Streams = map[string]Stream{}
	for _, name := range slices.Sorted(maps.Keys(text.Streams)) {
		c.name("stream", name)
		cfg.Streams[name] = c.stream(name, text.Streams[name])
	}
}

func (c *checker) name(kind, name string) {
	if err := api.CheckName(kind, name); err != nil {
		c.problems = append(c.problems, err)
	}
}

// asToken forgives the line ending that a secret read from a file often has.
func asToken(text string) (string, error) {
	if text = strings.TrimSpace(text); text == "" {
		return "", errors.New("it is blank")
	}
	return text, nil
}
