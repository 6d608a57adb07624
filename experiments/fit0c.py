import sys; sys.path.insert(0,'experiments')
from fit0b import *
import fit0b, io, contextlib
def q(names,allow):
    f=io.StringIO()
    with contextlib.redirect_stdout(f): go(names,2e-4,allow=allow)
    r=fit0b.d.r.to_numpy()[sim]; return np.mean(np.arcsinh(r)+np.maximum(r-.03,0)), f.getvalue().strip()
name=sys.argv[2]; allow=eval(sys.argv[3]); names=['source']+sorted({*allow,name}); allow[name]=''
for step in range(int(sys.argv[4])):
    res=sorted((*q(names,{**allow,name:allow[name]+' '+f}),f) for f in FE if f not in allow[name].split() and f not in ('distance','distance_mapped','copulas','shapes','margins','rel_off','rel_cl'))
    allow[name]+=' '+res[0][2]; print(allow[name],round(res[0][0],4),res[0][1][-60:],[(x[2],round(x[0],3)) for x in res[1:4]],flush=True)
go(names,2e-4,allow=allow,show=True)
