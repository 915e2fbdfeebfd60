package syslog

import (
	"bytes"
	"slices"
	"strconv"
	"strings"
	"time"
)

var (
	facilities = strings.Fields("kern user mail daemon auth syslog lpr news uucp cron authpriv ftp ntp audit alert clock " +
		"local0 local1 local2 local3 local4 local5 local6 local7")
	severities = strings.Fields("emerg alert crit err warning notice info debug")
)

func word(b []byte) (first, rest []byte) {
	first, rest, _ = bytes.Cut(b, []byte(" "))
	return first, rest
}

func isTime(layout string, b []byte) bool {
	if bytes.IndexByte(b, ':') < 0 {
		return false // Sooner than Parse, whose error is costly.
	}
	_, err := time.Parse(layout, string(b))
	return err == nil
}

// header adds the fields that come before a message's text, and returns the text.
func (e event) header(b []byte) (_ event, text []byte, ok bool) {
	end := bytes.IndexByte(b[:min(len(b), len("<191>"))], '>')
	if end < 0 || b[0] != '<' {
		return nil, nil, false
	}
	priority, err := strconv.ParseUint(string(b[1:end]), 10, 8)
	if err != nil || int(priority) >= len(facilities)*len(severities) {
		return nil, nil, false
	}
	e = e.text("facility", []byte(facilities[priority/8])).text("severity", []byte(severities[priority%8]))
	if rest, versioned := bytes.CutPrefix(b[end+1:], []byte("1 ")); versioned {
		return e.rfc5424(rest)
	}
	e, text = e.rfc3164(b[end+1:])
	return e, text, true
}

// rfc3164 cannot fail: by that RFC, what has no time is all text.
func (e event) rfc3164(b []byte) (_ event, text []byte) {
	if n := len(time.Stamp); len(b) > n && b[n] == ' ' && isTime(time.Stamp, b[:n]) {
		e, b = e.text("local_time", b[:n]), b[n+1:]
	} else if stamp, rest := word(b); isTime(time.RFC3339, stamp) { // As rsyslog may send.
		e, b = e.text("time", stamp), rest
	} else {
		return e, b
	}
	// Programs that write to a local daemon leave out the host.
	if host, rest := word(b); len(rest) > 0 && !bytes.HasSuffix(host, []byte(":")) && !bytes.HasSuffix(host, []byte("]")) {
		e, b = e.optional("host", host), rest
	}
	tag, rest := word(b)
	tag, tagged := bytes.CutSuffix(tag, []byte(":"))
	if app, pid, has := bytes.Cut(tag, []byte("[")); has && len(app) > 0 && bytes.HasSuffix(pid, []byte("]")) {
		return e.optional("app", app).optional("pid", pid[:len(pid)-1]), rest
	} else if tagged {
		return e.optional("app", tag), rest
	}
	return e, b
}

func (e event) rfc5424(b []byte) (_ event, text []byte, ok bool) {
	for i, name := range [...]string{"time", "host", "app", "pid", "msgid"} {
		var field []byte
		if field, b = word(b); len(field) == 0 || i == 0 && string(field) != "-" && !isTime(time.RFC3339, field) {
			return nil, nil, false
		}
		e = e.optional(name, field)
	}
	if b, ok = bytes.CutPrefix(b, []byte("-")); !ok {
		e, b, ok = e.structuredData(b)
	}
	if !ok || len(b) > 0 && b[0] != ' ' {
		return nil, nil, false
	}
	return e, bytes.TrimPrefix(b[min(1, len(b)):], []byte("\uFEFF")), true
}

type param struct{ name, value []byte }

func (e event) structuredData(b []byte) (_ event, rest []byte, ok bool) {
	e = append(e.name("data"), '{')
	for len(b) > 0 && b[0] == '[' {
		end := bytes.IndexAny(b, " ]")
		if end < 2 {
			return nil, nil, false
		}
		e, b = append(e.quote(b[1:end]), ":{"...), b[end:]
		var params []param
		for len(b) > 0 && b[0] == ' ' {
			var p param
			if p, b, ok = cutParam(b[1:]); !ok {
				return nil, nil, false
			}
			params = append(params, p)
		}
		if b, ok = bytes.CutPrefix(b, []byte("]")); !ok {
			return nil, nil, false
		}
		e = append(e.params(params).close('}'), ',')
	}
	return append(e.close('}'), ','), b, ok
}

func cutParam(b []byte) (p param, rest []byte, ok bool) {
	if p.name, b, ok = bytes.Cut(b, []byte(`="`)); !ok || len(p.name) == 0 || bytes.ContainsAny(p.name, ` ]"=`) {
		return p, nil, false
	}
	for i := 0; i < len(b); i++ {
		if b[i] == '"' {
			return p, b[i+1:], true
		}
		if b[i] == '\\' && i+1 < len(b) && strings.IndexByte(`"\]`, b[i+1]) >= 0 {
			i++
		}
		p.value = append(p.value, b[i])
	}
	return p, nil, false
}

// params makes a list of the values of a name that is repeated.
func (e event) params(params []param) event {
	slices.SortStableFunc(params, func(a, b param) int { return bytes.Compare(a.name, b.name) })
	for len(params) > 0 {
		n := 1
		for n < len(params) && bytes.Equal(params[n].name, params[0].name) {
			n++
		}
		e = append(e.quote(params[0].name), ':')
		if n == 1 {
			e = e.quote(params[0].value)
		} else {
			e = append(e, '[')
			for _, p := range params[:n] {
				e = append(e.quote(p.value), ',')
			}
			e = e.close(']')
		}
		e, params = append(e, ','), params[n:]
	}
	return e
}
