package envbinding

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/duckwatch/duckwatch/pkg/apis/duckwatch/v1alpha1"
)

// Everything in this file ends up in clusters. Changing it would strand what is
// bound, or roll every workload on an upgrade.
const (
	// finalizer is on the binding.
	finalizer = "duckwatch.dev/unbind"
	// childKey is the label and the finalizer of our ConfigMaps, and the
	// annotation that records a deletion.
	childKey = "duckwatch.dev/envbinding"
	// ownerLabel holds the UID of a ConfigMap's binding.
	ownerLabel   = "duckwatch.dev/envbinding-uid"
	fieldManager = "duckwatch-envbinding"
	// subjectsKey is the annotation in which a ConfigMap says where its subjects may be.
	subjectsKey = "duckwatch.dev/subjects"
	// secretsPrefix begins the key of the pod template's annotation that lists the entries
	// which refer to Secrets.
	secretsPrefix = "envbinding.duckwatch.dev/"

	tagDigits, valueDigits = 8, 10
)

// naming makes and recognizes the names of one binding's ConfigMaps: the start
// of the binding's name, a dash, a hash of its whole name, and a hash of its UID
// and the values.
//
// The first hash tells our envFrom entries from those of users and of other
// bindings, even once their ConfigMap is gone. It leaves the UID out, so that a
// binding restored from a backup replaces the entries of its predecessor.
type naming struct {
	prefix string
	uid    types.UID
	// secretEntries are the hashes of the binding's secretKeyRefs, whose names tell nothing.
	secretEntries sets.Set[string]
}

func namingOf(binding *v1alpha1.EnvBinding) naming {
	const room = validation.DNS1123LabelMaxLength - len("-") - tagDigits - valueDigits
	stem := strings.TrimRight(binding.Name[:min(len(binding.Name), room)], ".-")
	tag := sha256.Sum256([]byte(binding.Name))
	return naming{prefix: stem + "-" + hex.EncodeToString(tag[:])[:tagDigits], uid: binding.UID, secretEntries: sets.New(binding.Status.SecretEntries...)}
}

func (n naming) of(v values) string {
	hash := sha256.New()
	fmt.Fprint(hash, n.uid)
	for _, name := range slices.Sorted(maps.Keys(v.data)) {
		fmt.Fprintf(hash, "\x00%s=%s", name, v.data[name]) // no value holds a NUL
	}
	for _, key := range slices.SortedFunc(slices.Values(v.secrets), func(a, b v1alpha1.SecretKey) int { return strings.Compare(a.Variable, b.Variable) }) {
		fmt.Fprintf(hash, "\x00=%q %s %s %t %s", key.Variable, key.Secret, key.Key, key.Optional, key.Version) // no name is empty
	}
	return n.prefix + hex.EncodeToString(hash.Sum(nil))[:valueDigits]
}

func (n naming) owns(configMap string) bool {
	rest, ok := strings.CutPrefix(configMap, n.prefix)
	return ok && len(rest) == valueDigits && strings.Trim(rest, "0123456789abcdef") == ""
}

// anyBindings matches the name of a ConfigMap of any EnvBinding.
var anyBindings = regexp.MustCompile(fmt.Sprintf("-[0-9a-f]{%d}$", tagDigits+valueDigits))

func (n naming) secretsKey() string { return secretsPrefix + n.prefix }

// hashOf returns what stands for a secretKeyRef in status.secretEntries.
func hashOf(w *workload, container string, entry envEntry) string {
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%s %q %q %s", w.Metadata.UID, container, entry.Name, entry.secret())))
}

// keyOf returns a variable's key in the ConfigMap, which is its name if that can be one.
func keyOf(variable string) string {
	if len(validation.IsConfigMapKey(variable)) == 0 {
		return variable
	}
	return fmt.Sprintf("%s%.8x", hashedKeyPrefix, sha256.Sum256([]byte(variable)))
}

const hashedKeyPrefix = "-variable-"
