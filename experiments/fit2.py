import sys,pickle,numpy as np,torch,pandas as pd,zlib,time
torch.set_num_threads(1); torch.set_default_dtype(torch.float64)
kind=sys.argv[1]; C=pickle.load(open(f'experiments/lab_{kind}.pkl','rb'))
TERMS=list(C[0]['G']); HY=['source']+sorted({h for c in C for h in c['PL']}-{'source'})
K=max(max(c['k'] for c in C),1)
for c in C: c['fold']=zlib.crc32(c['table'].encode())%4 if c['i']>=0 else -1
def batch(cs,terms,hy):
    n=cs[0]['n']; m=min(len(c['YE']) for c in cs); k=max(max(c['k'],1) for c in cs); pad=lambda a:np.pad(a,((0,0),(0,k-a.shape[1])))
    T=lambda f:torch.tensor(np.array([f(c) for c in cs]),dtype=torch.float64)
    G=T(lambda c:[c['G'][t][:n+m] for t in terms]); 
    RL=T(lambda c:[pad(c['YL']-c['PL'].get(h,c['PL']['source']))/c['noise'] for h in hy]+[pad(c['YL']-c['YL'].mean(0))/c['noise']])
    RE=T(lambda c:[pad(c['YE']-c['PE'].get(h,c['PE']['source']))[:m]/c['noise'] for h in hy]+[pad(c['YE']-c['YL'].mean(0))[:m]/c['noise']])
    return dict(n=n,G=G,RL=RL,RE=RE,mask=T(lambda c:[0. if h in c['PL'] else -1e4 for h in hy]+[0.]),a=T(lambda c:np.r_[c['aL'],c['aE'][:m]]),ratio=T(lambda c:np.log(np.clip(c['signal']/c['noise'],.3,100))),logit=T(lambda c:np.clip(c['ev']['logit'],-8,4)),cs=T(lambda c:c['ev']['class_shares']),mar=T(lambda c:c['ev']['lmar']),Y=T(lambda c:pad(c['YE'])[:m]),noise=T(lambda c:c['noise']),w=T(lambda c:.4 if 'response' in c['kind'] or 'random sensors' in c['kind'] else 1.))
def init(D,terms,hy,seed=0):
    g=torch.Generator().manual_seed(seed); R=lambda *s:torch.rand(*s,generator=g)
    lev=torch.linspace(-5,1.5,D)[:,None]
    ls=lev+4*(R(D,len(terms))-.7)-4*(R(D,len(terms))<.4); ls[:,0]=lev[:,0]+1+4*R(D); ls[-3:,1]+=3
    P=dict(ls=ls,gam=R(D)*2-1,mod=R(D)*2-1,npow=R(D)*1.5,lc=torch.zeros(D),pi=torch.zeros(D),pif=torch.zeros(D)-3,h=torch.zeros(len(hy)+1)-1,hn=torch.zeros(len(hy)+1),g=torch.tensor([-.5,-.3,-1.5,-.3,1.2,.5,.5,0.,0.]))
    return {k:v.clone().requires_grad_() for k,v in P.items()}
def fwd(P,b,hy,o={}):
    n=b['n']; size=torch.exp(P['ls'][None]+2*torch.sigmoid(P['gam'])[None,:,None]*b['ratio'][:,None,None]*o.get('gam',1)).clamp(max=1e6)
    Kf=torch.einsum('cdt,ctij->cdij',size,b['G']); u=1+torch.sigmoid(P['mod'])[None,:,None]*(b['a'][:,None]-1)*o.get('mod',1)
    Kf=Kf*u[...,None]*u[:,:,None,:n]; nz=b['a'][:,None,:n]**(P['npow'][None,:,None]*o.get('npow',1))
    L=torch.linalg.cholesky(Kf[:,:,:n]+torch.diag_embed(nz+1e-6*size.sum(2,keepdim=True))); Pr=torch.cholesky_inverse(L)
    c,B,_,k=b['RL'].shape; R=b['RL'].permute(0,2,1,3).reshape(c,1,n,B*k); al=Pr@R
    Q=(al*R).reshape(c,-1,n,B,k).sum((2,4)); ld=torch.diagonal(L,dim1=2,dim2=3).log().sum(2)[...,None]
    g=P['g']; nu=g[4].exp(); s2=torch.exp(P['lc'])[None,:,None].expand(c,-1,B-1)
    sf=((b['RL'][:,-1]**2).sum((1,2))/(n-1)+1e-12)[:,None]/(1+size[:,:,1:].sum(2))
    s2=torch.cat([s2,sf[...,None]],2); ev=-ld-(n+nu)/2*torch.log(Q+nu*s2)+nu/2*torch.log(nu*s2)
    loo=torch.log(((al/torch.diagonal(Pr,dim1=2,dim2=3)[...,None])**2).reshape(c,-1,n,B,k).sum((2,4))+1e-9+o.get('lf',2.)*s2.detach()*0)
    ln=np.log(n/20); lg=torch.exp(g[0]+g[1]*ln)*ev-o.get('loo',1)*torch.exp(g[2]+g[3]*ln)*(n-2)/2*loo
    pri=(P['h']+P['hn']*ln)[None]+b['mask']
    add=torch.zeros(c,B)
    for j,h in enumerate(hy):
        if h in('sensors','mapped clusters'): add[:,j]=g[5]*b['logit']
        if h=='class shares': add[:,j]=g[6]*b['cs']
    lg=lg+(pri+add)[:,None]+torch.cat([(P['pi'][None,:]+g[7]*b['mar'][:,None]*torch.logsumexp(P['ls'],1)[None]*o.get('mar',1))[...,None].expand(c,-1,B-1),P['pif'][None,:,None].expand(c,-1,1)],2)
    w=torch.softmax(lg.reshape(c,-1),1).reshape(lg.shape)
    co=torch.einsum('cdb,cdnbk->cdnk',w,al.reshape(c,-1,n,B,k)); e=torch.einsum('cb,cbmk->cmk',w.sum(1),b['RE'])-(Kf[:,:,n:]@co).sum(1)
    if kind=='c':
        p=torch.nn.functional.softplus((b['Y']-e*b['noise'][:,None,None])/.02)*.02*(b['Y'].sum(1,keepdim=True)+b['RE'][:,0].abs().sum(1,keepdim=True)>0); e=(b['Y']-p/p.sum(2,keepdim=True))/b['noise'][:,None,None]
    fl=.003*e.shape[1]/b['noise']**2 if kind=='c' else 0
    return torch.log(((e**2).sum((1,2))+fl)/((b['RE'][:,0]**2).sum((1,2))+fl)),w
def train(D=16,drop='',steps=1200,hold=0,o={},seed=0,ns=None,lr=.07):
    drop=drop.split(','); terms=[t for t in TERMS if t not in drop]; hy=[h for h in HY if h not in drop]; P=init(D,terms,hy,seed); T0=time.time()
    by={}
    for c in C:
        if c['fold'] not in(hold,-1) and len(c['YE'])>=70: by.setdefault(c['n'],[]).append(c)
    N=[n for n in sorted(by) if not ns or n in ns]; pr=np.array([{3:.4,5:.8,10:3,20:1.2,40:3,80:.7,160:.7}[n] for n in N]); rng=np.random.default_rng(seed)
    opt=torch.optim.Adam([{'params':[v for k,v in P.items() if k!='g']},{'params':[P['g']],'lr':.02}],lr,betas=(.9,.99)); sch=torch.optim.lr_scheduler.CosineAnnealingLR(opt,steps)
    for s in range(steps):
        n=rng.choice(N,p=pr/pr.sum()); cs=[by[n][j] for j in rng.integers(len(by[n]),size=24 if n<=20 else 12 if n<=40 else 4)]
        b=batch(cs,terms,hy); r,_=fwd(P,b,hy,o); l=((r+o.get('harm',.5)*torch.relu(r-.02))*b['w']).mean(); opt.zero_grad(); l.backward(); torch.nn.utils.clip_grad_norm_(P.values(),.3); opt.step(); sch.step()
    rows=[]
    with torch.no_grad():
        for c in C:
            if c['n'] in(10,40,160) and (not ns or c['n'] in ns):
                r,w=fwd(P,batch([c],terms,hy),hy,o); rows.append(dict(n=c['n'],r=float(r),set='field' if c['fold']<0 else ('test' if c['fold']==hold else 'train')+('*' if 'sens' in c['kind'] or 'resp' in c['kind'] else ''),table=c['table'],**dict(zip(hy+['free'],w.sum(1)[0].numpy()))))
    d=pd.DataFrame(rows); t=np.exp(d.groupby(['set','n']).r.mean())
    print(f"D{D} -{','.join(drop)} {o}:",' | '.join(s+' '+' '.join(f'{v:.3f}' for v in t[s]) for s in('train','test','test*','field') if s in t),f'{time.time()-T0:.0f}s',flush=True)
    return P,d,terms,hy
def show(P,d,terms,hy):
    pd.set_option('display.width',220,'display.max_columns',40)
    print(pd.DataFrame(np.c_[P['ls'].detach(),torch.stack([torch.sigmoid(P['gam']),torch.sigmoid(P['mod']),P['npow'],P['lc'],P['pi'],P['pif']],1).detach()],columns=[t[:12] for t in terms]+'gam mod npow lc pi pif'.split()).round(1))
    print(P['g'].detach().numpy().round(2)); print(d.groupby('n')[hy+['free']].mean().round(2)); print(np.exp(d[d.set=='field'].groupby(['table','n']).r.mean()).unstack().round(2))
if __name__=='__main__': exec(sys.argv[2])
