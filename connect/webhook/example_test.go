package webhook_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/webhook"
)

func ExampleSink() {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Printf("%s %s\n", r.URL, body)
		w.Header().Set("Retry-After", "2")
		w.WriteHeader(http.StatusTooManyRequests)
	}))
	defer api.Close()
	ctx, token := context.Background(), "s3cret"

	sink, err := webhook.New(webhook.Config{
		URL:     api.URL + "/orders",
		Headers: map[string]string{"Authorization": "Bearer " + token},
		Format:  webhook.Array,
	})
	if err != nil {
		log.Panic(err)
	}
	defer sink.Close()

	err = sink.Write(ctx, []weir.Message{
		{Body: []byte(`{"total":42}`)},
		{Body: []byte(`{"total":7}`)},
	})
	if wait, busy := weir.RetryAfter(err); busy {
		fmt.Println("try again in", wait)
	}
	// Output:
	// /orders [{"total":42},{"total":7}]
	// try again in 2s
}
