import sys; sys.path.insert(0,'experiments')
from fit0b import *
import fit0b
for a in eval(sys.argv[2]):
    print(a); go(['source',*a],1e-4,allow=a,show=True); r=fit0b.d.r.to_numpy(); print('LOSS',np.mean(((np.arcsinh(r)+np.maximum(r-.03,0))*CW.numpy())[sim]).round(4), {t:round(np.exp(r[(fit0b.d.table==t)&fit0b.d.kind.isin(['domain','period'])].mean()),2) for t in ('gas_turbine','tablet_nir','wine_quality','air_quality_uci')},'\n')
