package envbinding

import (
	"crypto/sha256"
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// published is all that is cached of one of our ConfigMaps. No limit refuses the cache of
// children, and each binding can have 9 MiB of values there, so it holds only their digests.
type published struct {
	metav1.ObjectMeta `json:"metadata"`
	Data              map[string]digest `json:"data"`
}

func publishedOf(configMap *corev1.ConfigMap) *published {
	return &published{configMap.ObjectMeta, digestsOf(configMap.Data)}
}

// size returns about how many bytes the ConfigMap takes in the cluster.
func (c *published) size() int {
	size := c.Size()
	for key, value := range c.Data {
		size += len(key) + value.length
	}
	return size
}

type digest struct {
	sum    [sha256.Size]byte
	length int
}

func digestOf(value string) digest { return digest{sha256.Sum256([]byte(value)), len(value)} }

func digestsOf(data map[string]string) map[string]digest {
	digests := make(map[string]digest, len(data))
	for key, value := range data {
		digests[key] = digestOf(value)
	}
	return digests
}

func (d *digest) UnmarshalJSON(text []byte) error {
	var value string
	err := json.Unmarshal(text, &value)
	*d = digestOf(value)
	return err
}
