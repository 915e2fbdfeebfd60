package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"

	"github.com/weirflow/weir/internal/api"
)

// relayFlags say which running relay a command talks to.
type relayFlags struct {
	To    string `help:"The relay's address (${default})." default:"http://${address}" env:"WEIR_URL" placeholder:"URL"`
	Token string `help:"The relay's token." env:"WEIR_TOKEN"`
}

func (f relayFlags) client() (*api.Client, error) { return api.NewClient(f.To, f.Token) }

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
