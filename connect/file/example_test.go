package file_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/weirflow/weir"
	"github.com/weirflow/weir/connect/file"
)

func ExampleSink() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "orders.ndjson")

	sink, err := file.New(file.Config{Path: path})
	if err != nil {
		log.Panic(err)
	}
	defer sink.Close()
	err = sink.Write(context.Background(), []weir.Message{
		{Body: []byte(`{"total":42}`)},
		{Body: []byte(`{"total":7}`)},
	})
	if err != nil {
		log.Panic(err)
	}

	lines, err := os.ReadFile(path)
	if err != nil {
		log.Panic(err)
	}
	fmt.Printf("%s", lines)
	// Output:
	// {"total":42}
	// {"total":7}
}

func ExampleWriter() {
	stdout := file.NewWriter(os.Stdout)
	err := stdout.Write(context.Background(), []weir.Message{
		{Body: []byte(`{"total":42}`)},
		{Body: []byte("two\nlines")},
	})
	fmt.Println(err)
	// Output:
	// {"total":42}
	// 1 of 2 messages failed: rejected: the body contains a line break, so it cannot be one line
}
