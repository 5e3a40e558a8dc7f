package apply

import (
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/duckwatch/duckwatch/internal/failure"
)

// storedExample is what clusters hold. Never change it: add one for a new version.
const storedExample = `{"v":1,"uid":"parent-uid","cluster":"east","kinds":{"ClusterRole.rbac.authorization.k8s.io":[""],"ConfigMap":["prod","test"]}}`

func readInventory(text string) (inventory, error) {
	return shop.inventoryOf(&metav1.ObjectMeta{Annotations: map[string]string{shop.inventoryKey: text}})
}

func TestTheStoredInventoryNeverChanges(t *testing.T) {
	found, err := readInventory(storedExample)
	must(t, err)
	configMap, role := schema.GroupKind{Kind: "ConfigMap"}, schema.GroupKind{Group: "rbac.authorization.k8s.io", Kind: "ClusterRole"}
	if found.cluster != "east" || found.uid != "parent-uid" || !found.places.Equal(sets.New(place{configMap, "prod"}, place{configMap, "test"}, place{role, ""})) {
		t.Errorf("it is read as %+v", found)
	}
	text, err := found.encode()
	must(t, err)
	expect(t, "its text", text, storedExample)
}

func TestAMalformedInventoryIsAnErrorThatNamesTheCause(t *testing.T) {
	for text, cause := range map[string]string{
		"":                                      "is not an inventory",
		`{"v":1,"kinds":["ConfigMap"]}`:         "is not an inventory",
		"null":                                  "has version 0",
		`{"v":2}`:                               "has version 2",
		`{"v":1,"kinds":{".apps":["prod"]}}`:    `lists ".apps"`,
		`{"v":1,"kinds":{"Secret":["*"]}}`:      `in namespace "*"`,
		`{"v":1,"kinds":{"Secret":["a/../b"]}}`: `in namespace "a/../b"`,
		strings.Repeat(" ", maxInventory+1):     "is longer than",
	} {
		if _, err := readInventory(text); failure.ReasonOf(err) != invalidInventory || !strings.Contains(err.Error(), cause) {
			t.Errorf("%.50q gives %v, want an error that says %s", text, err, cause)
		}
	}
}

func TestAnInventoryThatCouldNotBeReadIsNotWritten(t *testing.T) {
	large := inventory{places: sets.New[place]()}
	for n := range MaxChildren {
		large.places.Insert(place{secretKind, fmt.Sprintf("n%062d", n)})
	}
	_, err := large.encode()
	expect(t, "the reason", failure.ReasonOf(err), failure.Refused)
}

func FuzzInventoryOf(f *testing.F) {
	f.Add(storedExample)
	f.Add(`{"v":1,"kinds":{"A.":["a","a"],"A":[""],"B..c":null}}`)
	f.Fuzz(func(t *testing.T, text string) {
		found, err := readInventory(text)
		if err != nil {
			expect(t, "the reason", failure.ReasonOf(err), invalidInventory)
			return
		}
		if text, err = found.encode(); err != nil {
			expect(t, "the reason", failure.ReasonOf(err), failure.Refused) // escapes have made it longer
			return
		}
		again, err := readInventory(text)
		if err != nil || again.cluster != found.cluster || again.uid != found.uid || !again.places.Equal(found.places) {
			t.Errorf("%+v comes back as %+v, %v", found, again, err)
		}
	})
}
