package jsonpath

import (
	"encoding/json"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestText(t *testing.T) {
	body := []byte(`{"customer":{"id":"c\u00e9\n"},"items":[{"sku":12345678901234567890},{"sku":1.50}],
		"a.b":true,"empty":"","null":null,"0":false,"\u0061":1}`)
	for text, want := range map[string]string{
		"customer.id": "cé\n", "items.0.sku": "12345678901234567890", "items.1.sku": "1.50",
		`a\.b`: "true", "empty": "", "0": "false", "a": "1",
	} {
		if got, ok := mustParse(t, text).Text(body); !ok || got != want {
			t.Errorf("%s: got %q, %v; want %q", text, got, ok, want)
		}
	}
	for _, text := range []string{
		"missing", "null", "customer", "items", "a.b", "items.2.sku", "empty.0",
		"cust*.id", "empt?", "items.#", "items.#(sku>1).sku", "@this.empty", "customer|id", "!true", "[empty].0", "{empty}.empty",
	} {
		if got, ok := mustParse(t, text).Text(body); ok {
			t.Errorf("%s: got %q, want nothing", text, got)
		}
	}
	if got, ok := (Path{}).Text([]byte(`{"":1}`)); ok {
		t.Errorf("the zero path found %q", got)
	}
}

func TestBadPaths(t *testing.T) {
	for _, text := range []string{"", ".", "a.", ".a", "a..b", `a\`} {
		if _, err := Parse(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func TestAnyNameCanBeReached(t *testing.T) {
	name := rapid.StringOfN(rapid.RuneFrom([]rune(`ab0é .\*?#@|![]{}():,"=<%~-$`)), 1, 4, -1)
	escape := strings.NewReplacer(`\`, `\\`, `.`, `\.`).Replace
	rapid.Check(t, func(t *rapid.T) {
		outer, inner, other := name.Draw(t, "outer"), name.Draw(t, "inner"), name.Draw(t, "other")
		body, _ := json.Marshal(map[string]map[string]int{other: {inner: 1}, outer: {other: 2, inner: 3}})
		if got, _ := mustParse(t, escape(outer)+"."+escape(inner)).Text(body); got != "3" {
			t.Fatalf("got %q from %s", got, body)
		}
	})
}

func mustParse(t rapid.TB, text string) Path {
	t.Helper()
	path, err := Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return path
}

func TestLoneSurrogatesStayApart(t *testing.T) {
	path, _ := Parse("id")
	for raw, want := range map[string]string{
		`"\ud800"`: `"\ud800"`, `"\uDC00"`: `"\uDC00"`, `"\ud800\u0041"`: `"\ud800\u0041"`, `"\ud83d\ude00\ufffd\\ud800"`: "😀\ufffd\\ud800",
	} {
		if got, _ := path.Text([]byte(`{"id":` + raw + `}`)); got != want {
			t.Errorf("%s: got %q, want %q", raw, got, want)
		}
	}
}
