// Package dashboard is the relay's web page. Its files hold no data: the page gets
// that from the HTTP API, with the token that its user gives it.
//
// The files named uplot are those of uPlot 1.6.32, unchanged.
package dashboard

import (
	"embed"
	"net/http"
	"path"
)

//go:embed index.html assets
var files embed.FS

// policy lets the page reach only its own origin, and run only these files. With
// no Trusted Types policy allowed, the browser refuses to turn any string into markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// types stands in for the machine's own table, which may be wrong about scripts.
var types = map[string]string{
	".html": "text/html; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".txt":  "text/plain; charset=utf-8",
	".svg":  "image/svg+xml",
}

// Register serves the page at / and its files below /assets/.
func Register(mux *http.ServeMux) {
	mux.Handle("GET /{$}", file("index.html"))
	assets, _ := files.ReadDir("assets") // It is embedded.
	for _, asset := range assets {
		name := path.Join("assets", asset.Name())
		mux.Handle("GET /"+name, file(name))
	}
}

type file string

func (f file) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	header := w.Header()
	header.Set("Content-Type", types[path.Ext(string(f))])
	header.Set("Content-Security-Policy", policy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-cache")
	http.ServeFileFS(w, req, files, string(f))
}
