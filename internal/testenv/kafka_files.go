package testenv

import (
	"crypto/sha256"
	_ "embed" // For the list of jars.
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/gofrs/flock"
)

//go:embed kafka.pom.xml
var kafkaPOM []byte

// kafkaJars returns the directory of Kafka's jars, which Maven fetches the first time.
func kafkaJars() (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "weir", fmt.Sprintf("kafka-%.6x", sha256.Sum256(kafkaPOM)))
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	lock := flock.New(filepath.Join(dir, "lock"))
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer lock.Close()

	jars := filepath.Join(dir, "jars")
	if _, err := os.Stat(jars); err == nil {
		return jars, nil
	}
	if err := os.WriteFile(filepath.Join(dir, "pom.xml"), kafkaPOM, 0o644); err != nil {
		return "", err
	}
	fetch := exec.Command("mvn", "--batch-mode", "--quiet", "dependency:copy-dependencies", "-DoutputDirectory=partial")
	fetch.Dir = dir
	if output, err := fetch.CombinedOutput(); err != nil {
		return "", fmt.Errorf("fetching Kafka: %w\n%s", err, output)
	}
	return jars, os.Rename(filepath.Join(dir, "partial"), jars)
}
