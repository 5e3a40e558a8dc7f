package duckgen

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"
)

// The role has no rules field: the control plane owns it, and applying the
// file again must not empty it.
const roleFormat = `# ` + generatedBy + `
#
# Holds the rules of every ClusterRole that carries the label below. To declare
# that a kind fits the %[1]s duck type, ship such a ClusterRole with get,
# list and watch on it. To read those kinds, bind this role.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: %[2]q
aggregationRule:
  clusterRoleSelectors:
  - matchLabels:
      %[3]q: "true"
`

const (
	kustomizationFile  = "kustomization.yaml"
	kustomizationStart = "# " + generatedBy + `
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
`
)

// manifests returns the files of the RBAC directory by name.
func (o Options) manifests(ducks []duck) (map[string]string, error) {
	if o.RBACDir == "" {
		return nil, nil
	}
	files := map[string]string{kustomizationFile: kustomizationStart}
	for _, d := range ducks {
		label := cmp.Or(o.Labels[d.Name], o.LabelDomain+"/"+d.Package)
		if problems := content.IsLabelKey(label); len(problems) > 0 {
			return nil, fmt.Errorf("%s: the label %q of %s is invalid: %s", d.at, label, d.Name, strings.Join(problems, "; "))
		}
		role := cmp.Or(o.RolePrefix, o.LabelDomain+":") + d.Package
		if problems := content.IsPathSegmentName(role); len(problems) > 0 {
			return nil, fmt.Errorf("--role-prefix: the name %q %s", role, strings.Join(problems, " and "))
		}
		file := d.Package + "-role.yaml"
		files[file] = fmt.Sprintf(roleFormat, d.Name, role, label)
		files[kustomizationFile] += "- " + file + "\n"
	}
	for name := range files {
		path := filepath.Join(o.RBACDir, name)
		if old, err := os.ReadFile(path); err == nil && !strings.Contains(string(old), generatedBy) {
			return nil, fmt.Errorf("--rbac-dir: %s holds files that duck-gen did not write and would replace; give it a directory of its own", o.RBACDir)
		}
	}
	return files, nil
}

func (o Options) writeManifests(files map[string]string) error {
	if len(files) == 0 {
		return nil
	}
	if err := os.MkdirAll(o.RBACDir, 0o755); err != nil {
		return err
	}
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(o.RBACDir, name), []byte(text), 0o644); err != nil {
			return err
		}
	}
	return nil
}
