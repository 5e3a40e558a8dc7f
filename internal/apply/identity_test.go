package apply

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Clusters hold these values. A release that made others would lose every child, or write each again.
func TestWhatMarksAChildNeverChanges(t *testing.T) {
	d := mustDeclare(t, manifest(t, "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {key: value}}"))
	expect(t, "the finalizer", shop.finalizer(), "set.duckwatch.dev/example.com_shop")
	expect(t, "the key of the inventory", shop.inventoryKey, "inventory.duckwatch.dev/example.com_shop")
	expect(t, "the field manager", shop.manager, "duckwatch-set/example.com/shop/4uqgoccueo6lums5nrpopjqfzqdxlnca")
	expect(t, "the child", parse(t, string(shop.body(d, nil, true, true))), parse(t, `
apiVersion: v1
kind: ConfigMap
metadata:
  namespace: prod
  name: a
  resourceVersion: "1"
  labels: {set.duckwatch.dev/example.com_shop: 4uqgoccueo6lums5nrpopjqfzqdxlnca}
  annotations: {duckwatch.dev/set: kqhqsjbjvhkqkijck6u7a2ci7r6envo5.cei3fgm3zmi5nq3aeji4bpyzgxv3yp2k}
  ownerReferences: [{apiVersion: example.com/v1, kind: Shop, name: books, uid: parent-uid, controller: true, blockOwnerDeletion: true}]
data: {key: value}`))
	witness := shop.withWitness(&metav1.ObjectMeta{}, true)[0]
	expect(t, "the witness", witness.Manager+" "+string(witness.FieldsV1.GetRawBytes()),
		shop.manager+`/orphan {"f:metadata":{"f:finalizers":{"v:\"orphan\"":{},"v:\"set.duckwatch.dev/\"":{}}}}`)
}

func TestASetSurvivesARestoreOfItsParentAndItsDigestOfContentDoesNot(t *testing.T) {
	restored, err := newIdentity(shop.name, shopKind.GroupKind().WithVersion("v2"), &metav1.ObjectMeta{Namespace: "prod", Name: "books", UID: "another"})
	must(t, err)
	k := key{place{secretKind, "prod"}, "a"}
	expect(t, "the label", restored.selector(), shop.selector())
	expect(t, "the digest of the name", restored.markPrefix(k), shop.markPrefix(k))
	expect(t, "the digest of the content is the same", restored.mark(k, []byte("x")) == shop.mark(k, []byte("x")), false)
	expect(t, "digests run their parts together", digest("a", "bc") == digest("ab", "c"), false)
}

func TestOnlyNamesThatGiveValidAndDistinctKeysNameASet(t *testing.T) {
	for name, valid := range map[string]bool{
		"shop": true, "example.com/a_b": true, strings.Repeat("a", 63): true,
		"": false, "a/b/c": false, "a b": false, "example.com/" + strings.Repeat("a", 52): false,
		// It would have the inventory of example.com/shop.
		"example.com_shop": false,
	} {
		i, err := newIdentity(name, shopKind, &metav1.ObjectMeta{Name: "books"})
		if expect(t, name+" is valid", err == nil, valid); err == nil {
			expect(t, "the problems of its label", validation.IsQualifiedName(i.label), nil)
			expect(t, "its field managers fit", len(i.manager+"/orphan") <= 128, true)
		}
	}
}

func TestDataIsKeptUnlessItIsPlainlyMarkedToBeDeleted(t *testing.T) {
	configMap := schema.GroupKind{Kind: "ConfigMap"}
	for _, c := range []struct {
		kind   schema.GroupKind
		policy string
		kept   bool
	}{
		{configMap, "", false}, {configMap, "keep", true}, {configMap, "kepe", true},
		{claimKind, "", true}, {namespaceKind, " ", true}, {definitionKind, "", true}, {claimKind, " Delete ", false},
	} {
		expect(t, c.kind.Kind+" with "+c.policy, isKept(c.kind, c.policy), c.kept)
	}
}
