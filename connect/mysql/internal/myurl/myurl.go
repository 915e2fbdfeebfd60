// Package myurl reads the URL of a MySQL or MariaDB database, for the sink and the feed.
package myurl

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/weirflow/weir/connect/internal/sqlsink"
)

// Parse returns the settings of a URL, with session variables that override its
// own. Its errors never hold the password.
func Parse(text string, session map[string]string) (*mysql.Config, error) {
	if err := sqlsink.CheckUserinfo(text); err != nil {
		return nil, err
	}
	u, err := url.Parse(text) // Its error would quote the password.
	if err != nil || u.Scheme != "mysql" && u.Scheme != "mariadb" || u.Hostname() == "" || len(u.Path) < 2 {
		return nil, errors.New("the url must be like mysql://user:password@host:3306/database, with any of @ : / ? # % in the password percent-encoded")
	}
	options := u.Query()
	for name := range options {
		// The driver would send it as a variable, and the server would quote it back.
		if strings.Contains(strings.ToLower(name), "pass") && !strings.HasPrefix(name, "allow") {
			return nil, errors.New("the password goes before the host, as in mysql://user:password@host:3306/database")
		}
	}
	options.Set("tls", cmp.Or(options.Get("tls"), "preferred"))
	options.Set("timeout", cmp.Or(options.Get("timeout"), "10s"))
	options.Set("charset", "utf8mb4")
	for name, value := range session {
		options.Set(name, value)
	}
	cfg, err := mysql.ParseDSN("tcp(" + net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "3306")) + ")/?" + options.Encode())
	if err != nil {
		return nil, fmt.Errorf("the url's options: %w", err)
	}
	cfg.User, cfg.DBName = u.User.Username(), u.Path[1:]
	cfg.Passwd, _ = u.User.Password()
	return cfg, nil
}
