package httplimit_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/httplimit"
	"github.com/weirflow/weir/limit"
)

func save(context.Context) error { return weir.Busy(time.Minute, nil) }

func Example() {
	mux := http.NewServeMux()
	mux.HandleFunc("/checkout", func(w http.ResponseWriter, r *http.Request) {
		err := save(r.Context())
		if err != nil && !httplimit.Refuse(w, err) {
			http.Error(w, "not saved", http.StatusInternalServerError)
		}
	})

	limiter, err := httplimit.NewServer(httplimit.ServerConfig{
		Priority: func(r *http.Request, claimed limit.Priority) limit.Priority {
			if r.URL.Path == "/checkout" {
				return limit.High
			}
			return min(claimed, limit.Normal)
		},
	})
	if err != nil {
		log.Panic(err)
	}
	handler := limiter.Wrap(mux)

	server := httptest.NewServer(handler)
	defer server.Close()

	transport, err := httplimit.NewTransport(httplimit.TransportConfig{})
	if err != nil {
		log.Panic(err)
	}
	client := &http.Client{Transport: transport}

	for range 2 {
		response, err := client.Post(server.URL+"/checkout", "text/plain", nil)
		if _, busy := weir.RetryAfter(err); busy {
			fmt.Println("not sent")
			continue
		} else if err != nil {
			log.Panic(err)
		}
		response.Body.Close()
		fmt.Println(response.Status, response.Header.Get("Retry-After"))
	}
	// Output:
	// 503 Service Unavailable 60
	// not sent
}
