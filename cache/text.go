package cache

import (
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"strconv"
)

// A Codec turns values into bytes for a shared tier, and back.
type Codec[V any] interface {
	Encode(V) ([]byte, error)
	Decode([]byte) (V, error)
}

// JSON is a [Codec] for values that encoding/json keeps whole.
type JSON[V any] struct{}

// Encode returns a value's JSON.
func (JSON[V]) Encode(value V) ([]byte, error) { return json.Marshal(value) }

// Decode parses a value's JSON.
func (JSON[V]) Decode(data []byte) (value V, err error) {
	err = json.Unmarshal(data, &value)
	return value, err
}

// A keyText spells keys as a change feed spells a column, and reads them back.
type keyText[K comparable] struct {
	format func(K) (string, error)
	parse  func(string) (K, error)
}

type textKey interface {
	encoding.TextMarshaler
	encoding.TextUnmarshaler
}

func newKeyText[K comparable]() (keyText[K], error) {
	var t keyText[K]
	kind := reflect.ValueOf(new(K)).Elem()
	switch _, marshals := any(new(K)).(textKey); {
	case marshals:
		t.format = func(key K) (string, error) {
			text, err := any(&key).(textKey).MarshalText()
			return string(text), err
		}
		t.parse = func(text string) (key K, err error) {
			err = any(&key).(textKey).UnmarshalText([]byte(text))
			return key, err
		}
	case kind.Kind() == reflect.String:
		t.format = func(key K) (string, error) { return reflect.ValueOf(key).String(), nil }
		t.parse = func(text string) (key K, err error) {
			reflect.ValueOf(&key).Elem().SetString(text)
			return key, nil
		}
	case kind.CanInt():
		t.format = func(key K) (string, error) { return strconv.FormatInt(reflect.ValueOf(key).Int(), 10), nil }
		t.parse = func(text string) (key K, err error) {
			n, err := strconv.ParseInt(text, 10, kind.Type().Bits())
			reflect.ValueOf(&key).Elem().SetInt(n)
			return key, err
		}
	case kind.CanUint():
		t.format = func(key K) (string, error) { return strconv.FormatUint(reflect.ValueOf(key).Uint(), 10), nil }
		t.parse = func(text string) (key K, err error) {
			n, err := strconv.ParseUint(text, 10, kind.Type().Bits())
			reflect.ValueOf(&key).Elem().SetUint(n)
			return key, err
		}
	default:
		return t, fmt.Errorf("key type %v has no text form: use a string or an integer, or give it MarshalText and UnmarshalText", kind.Type())
	}
	return t, nil
}
