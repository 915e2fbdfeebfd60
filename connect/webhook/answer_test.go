package webhook_test

import (
	"encoding/json"
	"fmt"
	"html"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/webhook"
	. "github.com/weirflow/weir/internal/testenv"
)

func answerBodyAsStatus(w http.ResponseWriter, req *http.Request) {
	var code int
	Must(fmt.Fscan(req.Body, &code))
	w.WriteHeader(code)
	fmt.Fprint(w, "the\r\n\x1b reason\n")
}

func lacks(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Fatalf("%q shows %q", text, part)
		}
	}
}

func TestStatuses(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol string) {
		s := serve(t, protocol, answerBodyAsStatus)
		for _, c := range []struct {
			cfg  webhook.Config
			want map[string][]int
		}{
			{webhook.Config{}, map[string][]int{
				"ok": {200, 201, 202, 204}, "busy": {429, 503}, "rejected": {400, 422}, "too large": {413},
				"outage": {401, 403, 404, 408, 409, 415, 500, 502, 504},
			}},
			{webhook.Config{Reject: []int{409, 413, 503}}, map[string][]int{"rejected": {409, 413, 503}, "busy": {429}, "outage": {400}}},
			{webhook.Config{Busy: []int{}, TooLarge: []int{400}}, map[string][]int{"too large": {400}, "rejected": {422}, "outage": {413, 429}}},
		} {
			sink := s.sink(t, c.cfg)
			for want, codes := range c.want {
				for _, code := range codes {
					if text := write(t, sink, want, messages(strconv.Itoa(code))); want != "ok" {
						Contains(t, text, fmt.Sprintf("%s answered %d %s: the reason", s.Listener.Addr(), code, http.StatusText(code)))
					}
				}
			}
		}
	})
}

func TestRetryAfter(t *testing.T) {
	const date = "Sun, 06 Nov 1994 08:49:37 GMT"
	for _, c := range []struct {
		value, date string
		want        time.Duration
	}{
		{"7", date, 7 * time.Second},
		{"0.5", date, time.Second / 2},
		{"Sun, 06 Nov 1994 08:51:37 GMT", date, 2 * time.Minute},
		{"Sunday, 06-Nov-94 08:50:37 GMT", date, time.Minute},
		{"Fri, 31 Dec 9999 23:59:59 GMT", "", 15 * time.Minute},
		{strings.Repeat("9", 400), date, 15 * time.Minute},
		{date, "", 0}, {"", date, 0}, {"-3", date, 0}, {"soon", date, 0}, {"NaN", date, 0},
	} {
		s := serve(t, plain, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", c.value)
			w.Header().Set("Date", c.date)
			w.WriteHeader(http.StatusTooManyRequests)
		})
		wait, busy := weir.RetryAfter(s.sink(t, webhook.Config{}).Write(t.Context(), messages("1")))
		Equal(t, "busy", busy, true)
		Equal(t, c.value, wait, c.want)
	}
}

func TestRedirects(t *testing.T) {
	var elsewhere recorder
	other := serve(t, plain, elsewhere.handle)
	for _, code := range []int{301, 302, 303, 307, 308} {
		r := recorder{answer: func(w http.ResponseWriter, req request) {
			to := map[string]string{"/here": "/final", "/away": other.URL + "/signed", "/loop": "/loop", "/tls": "https://" + req.Host}
			if to := to[req.URL.Path]; to != "" {
				http.Redirect(w, req.Request, to, code)
			}
		}}
		s := serve(t, plain, r.handle)
		post := func(path, want string) string {
			cfg := webhook.Config{URL: s.URL + path, Headers: map[string]string{"X-Token": "hunter2"}}
			return write(t, s.sink(t, cfg), want, messages("1", "2"))
		}
		if code >= 307 {
			post("/here", "ok")
			SameList(t, "requests", r.bodies(), []string{"1\n2\n", "1\n2\n"})
			for _, name := range []string{"X-Token", "Idempotency-Key"} {
				Equal(t, name, r.requests()[1].Header[name], r.requests()[0].Header[name])
			}
		} else {
			post("/here", "outage")
			SameList(t, "requests", r.bodies(), []string{"1\n2\n"})
		}
		text := post("/away", "outage")
		Contains(t, text, other.URL, "not followed")
		lacks(t, text, "signed")
		Contains(t, post("/loop", "outage"), "not followed")
		Contains(t, post("/tls", "outage"), "not followed")
	}
	Equal(t, "requests to the other server", len(elsewhere.requests()), 0)
}

func TestStatusDecidesThoughTheBodyNeverEnds(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol string) {
		t.Parallel()
		endless := serve(t, protocol, func(w http.ResponseWriter, req *http.Request) {
			answerBodyAsStatus(w, req)
			chunk := []byte(strings.Repeat("é ", 10_000))
			for range 4000 {
				if _, err := w.Write(chunk); err != nil {
					return
				}
			}
			t.Error("the sink read 120 MB of an answer")
		})
		write(t, endless.sink(t, webhook.Config{}), "ok", messages("200"))
		if text := write(t, endless.sink(t, webhook.Config{}), "outage", messages("500")); len(text) > 400 {
			t.Errorf("an error of %d bytes", len(text))
		}
		stalled := serve(t, protocol, func(w http.ResponseWriter, req *http.Request) {
			answerBodyAsStatus(w, req)
			w.(http.Flusher).Flush()
			<-req.Context().Done()
		})
		write(t, stalled.sink(t, webhook.Config{}), "ok", messages("200"))
	})
}

func TestErrorsShowNoSecrets(t *testing.T) {
	hidden := []string{"Zebra", "Quartz", "Walnut", "Falcon", "Maple", "Otter", "Lemon", "Tiger", "k9", "пароль", `\u043f`, "%D0%BF", "YW5uO"}
	config := func(base string) webhook.Config {
		return webhook.Config{
			URL:     strings.Replace(base, "//", "//ann:Zebra%22%26Quartz@", 1) + "/hooks/Walnut?token=Falcon%2FMaple&Otter==&pin=k9",
			Headers: map[string]string{"X-Key": "Bearer Lemon+/<Tiger=", "X-Word": "пароль"},
		}
	}
	echoes := func(req *http.Request) []string {
		_, password, _ := req.BasicAuth()
		return []string{
			password, req.Header.Get("Authorization"), req.RequestURI, req.URL.Path, req.URL.Query().Get("token"), "Otter",
			req.URL.Query().Get("pin"), req.Header.Get("X-Key"), req.Header.Get("X-Key")[7:], req.Header.Get("X-Word"),
		}
	}
	for _, escape := range []func(string) string{
		strings.Clone, url.QueryEscape, html.EscapeString, strconv.QuoteToASCII,
		func(s string) string { return string(Must(json.Marshal(s))) },
	} {
		s := serve(t, plain, func(w http.ResponseWriter, req *http.Request) {
			w.WriteHeader(http.StatusUnauthorized)
			for _, echo := range echoes(req) {
				fmt.Fprint(w, escape(echo), " ")
			}
			fmt.Fprint(w, "has expired")
		})
		text := write(t, s.sink(t, config(s.URL)), "outage", messages("1"))
		lacks(t, text, hidden...)
		Contains(t, text, "401", "has expired")
	}

	for name, handle := range map[string]http.HandlerFunc{
		"cut within a secret": func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, strings.Repeat(" ", 2048-len("Walnu"))+"Walnut", http.StatusForbidden)
		},
		"not HTTP": func(w http.ResponseWriter, req *http.Request) {
			_, _ = io.Copy(io.Discard, req.Body)
			conn, _, _ := http.NewResponseController(w).Hijack()
			defer conn.Close()
			fmt.Fprintf(conn, "%s\r\n\r\n", req.RequestURI)
		},
		"bad redirect": func(w http.ResponseWriter, req *http.Request) {
			w.Header().Set("Location", "/%zz"+req.RequestURI)
			w.WriteHeader(http.StatusTemporaryRedirect)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := serve(t, plain, handle)
			lacks(t, write(t, s.sink(t, config(s.URL)), "outage", messages("1")), append(hidden, "Walnu")...)
		})
	}
}
