package main

import (
	"context"
	"net/http"
	"strings"
	"testing"

	. "github.com/weirflow/weir/internal/testenv"
)

func TestProductsFollowTheDatabase(t *testing.T) {
	db, shop := Postgres(t, "wal_level=logical"), Endpoint{T: t, Address: FreeAddress()}
	db.Exec(t, "CREATE TABLE products (id bigint PRIMARY KEY, name text, cents int)", "INSERT INTO products VALUES (1, 'kettle', 2500)")
	Background(t, func(ctx context.Context) error { return run(ctx, shop.Address, db.URL) })
	AwaitListener(t, shop.Address)
	await := func(path, want string) {
		t.Helper()
		Eventually(t, path+" shows "+want, func() bool { return strings.Contains(Must(shop.Try(http.MethodGet, path, "")).Body, want) })
	}
	await("/products/1", `{"name":"kettle","cents":2500}`)
	await("/products/2", "not found")
	Eventually(t, "the feed is following", func() bool {
		return len(db.Rows(t, "SELECT pid FROM pg_stat_replication WHERE state = 'streaming'")) > 0
	})

	db.Exec(t, "INSERT INTO products VALUES (2, 'teapot', 1800)")
	await("/products/2", "teapot")
	Eventually(t, "a product is served with no query", func() bool {
		shop.Do(http.StatusOK, http.MethodGet, "/products/1", "")
		lock := Must(db.DB.Begin())
		defer func() { _ = lock.Rollback() }()
		Must(lock.Exec("LOCK products"))
		return Must(shop.Try(http.MethodGet, "/products/1", "")).Code == http.StatusOK
	})

	db.Exec(t, "UPDATE products SET cents = 1999 WHERE id = 1")
	await("/products/1", `"cents":1999`)
	db.Exec(t, "DELETE FROM products WHERE id = 1")
	await("/products/1", "not found")
}
