package myfeed

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
)

const binaryCollation = 63

// decoder returns what turns text of a collation into UTF-8. The server converts
// the rarer character sets itself, which is slower than tables here, and exact.
func (s *server) decoder(collation uint64) (func(string) (string, error), error) {
	charset, err := s.charset(collation)
	switch charset {
	case "utf8", "utf8mb3", "utf8mb4", "ascii", "binary":
		return func(text string) (string, error) { return text, nil }, nil
	case "latin1":
		return fromLatin1, nil
	}
	hasASCII := charset != "swe7" && !strings.HasPrefix(charset, "ucs") && !strings.HasPrefix(charset, "utf")
	return func(text string) (string, error) {
		if hasASCII && !strings.ContainsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf }) {
			return text, nil
		}
		return s.value(fmt.Sprintf("SELECT CONVERT(_%s X'%x' USING utf8mb4)", charset, text))
	}, err
}

func (s *server) decodeAll(collation uint64, texts []string) ([]string, error) {
	decode, err := s.decoder(collation)
	decoded := make([]string, len(texts))
	for i := 0; err == nil && i < len(texts); i++ {
		decoded[i], err = decode(texts[i])
	}
	return decoded, err
}

func (s *server) charset(collation uint64) (name string, err error) {
	// MariaDB numbers its newer collations only in the second.
	for _, table := range []string{"COLLATIONS", "COLLATION_CHARACTER_SET_APPLICABILITY"} {
		if name, err = s.value(fmt.Sprintf("SELECT character_set_name FROM information_schema.%s WHERE id = %d", table, collation)); name != "" || err != nil {
			return name, err
		}
	}
	return "", fmt.Errorf("the server has no collation %d", collation)
}

// fromLatin1 reads what the servers call latin1: Windows-1252, with its gaps filled.
func fromLatin1(text string) (string, error) {
	decoded := make([]byte, 0, len(text))
	for _, b := range []byte(text) {
		r := charmap.Windows1252.DecodeByte(b)
		if r == utf8.RuneError {
			r = rune(b)
		}
		decoded = utf8.AppendRune(decoded, r)
	}
	return string(decoded), nil
}
